"""How requests are to be signed: the `signature` key, and the fixed headers that go with a signature.

Their templates have fields such as `{body}` and nothing else, so `str.format` can fill them in.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta

from webhookd.config import kinds, schema
from webhookd.config.environment import Environment
from webhookd.config.schema import Key, Kind, Record, key

_FIELD = re.compile(r"\{(\w{1,30})\}")


def _with_fields(template: str, *known: str) -> str:
    choices = ", ".join(f"{{{name}}}" for name in known[:-1]) + f" or {{{known[-1]}}}"
    for name in _FIELD.findall(template):
        if name not in known:
            raise ValueError(f"has {{{name}}}, which it cannot use; choose from {choices}")
    if re.search("[{}]", _FIELD.sub("", template)):
        raise ValueError(f"has a brace that is not part of {choices}")
    return template


def _header_name(value: Any) -> str:
    (name,) = kinds.HEADERS.read({schema.text(value): ""})
    if name.lower() in ("content-type", "user-agent"):
        raise ValueError(f"cannot set {schema.quoted(name)}, which says something else")
    return str(name)


def _signs(template: str) -> str:
    if _with_fields(template, "body", "timestamp", "id").count("{body}") != 1:
        raise ValueError("must hold {body} once")
    template.encode()  # It raises for half of a character.
    return template


def _value(template: str) -> str:
    _with_fields(template, "hex", "base64", "timestamp", "id")
    if "{hex}" not in template and "{base64}" not in template:
        raise ValueError("must hold {hex} or {base64}, which is the signature itself")
    if not re.fullmatch("[ -~]*", template.strip()):
        raise ValueError("has a line break or a character outside ASCII")
    return template.strip()


@dataclass(frozen=True)
class OwnScheme(Record):
    """An HMAC-SHA256 in the application's own spelling. An entry's fingerprint holds its repr."""

    header: str = key(Kind(Any, spell=_header_name), "The header that holds the signature")
    signs: str = key(replace(kinds.TEMPLATE, check=_signs), "The text that is signed")
    value: str = key(replace(kinds.TEMPLATE, check=_value), "The header's value")

    def __str__(self) -> str:
        return self.header


Signature = tuple[str | OwnScheme, ...]


def signature_kind(path: str) -> Kind:
    """Names of schemes, and maps. `path` is the key as an error names it."""
    own = Key(OwnScheme, "One scheme", name=path, field="scheme")

    def spell(value: Any) -> list[Any]:
        return [item if isinstance(item, dict) else kinds.WORD.read(item) for item in schema.items(value)]

    def resolve(items: list[Any], env: Environment) -> Signature:
        read = (own.read(item, env)["scheme"] if isinstance(item, dict) else item for item in items)
        return tuple(dict.fromkeys(read))

    must_be = "a scheme, such as standard, a map of header, signs and value, or a list"
    return Kind(Annotated[list[Any], Meta(min_length=1)], must_be, spell, resolve=resolve)


def _fixed_headers(headers: dict[str, str]) -> dict[str, str]:
    return {name: _with_fields(value, "id", "timestamp", "event") for name, value in headers.items()}


def literal_text(template: str) -> str:
    return _FIELD.sub(" ", template).strip()


def _hide_literal_text(headers: dict[str, str], env: Environment) -> dict[str, str]:
    kinds.HEADERS.resolve({name: literal_text(value) for name, value in headers.items()}, env)
    return headers


FIXED_HEADERS = replace(kinds.HEADERS, check=_fixed_headers, resolve=_hide_literal_text)


def signed_headers(signature: Signature, others: Mapping[str, str], taken: Sequence[str]) -> list[str]:
    """The headers that a signature sets, in lower case. Raises ValueError if no receiver could check it.

    `others` are the headers that go with it, and `taken` those that it must leave alone.
    """
    from webhookd.signing import SCHEMES  # Only a config that chooses a signature needs cryptography here.

    used, sent = [name.lower() for name in taken], list(others.values())
    for scheme in signature:
        if isinstance(scheme, OwnScheme):
            headers = [(scheme.header, scheme.value)]
        elif scheme in SCHEMES:
            headers = SCHEMES[scheme](["new", "old"])("", "{timestamp}", b"")
        else:
            meant = schema.nearest(scheme, SCHEMES)
            advice = f"did you mean {meant}?" if meant else f"choose from {', '.join(SCHEMES)}"
            raise ValueError(f"{schema.quoted(scheme)} is not known; {advice}")
        for name, value in headers:
            if name.lower() in used:
                raise ValueError(f"{name} is set already; choose another header")
            used.append(name.lower())
            sent.append(value)
    for scheme in signature:
        is_timed = isinstance(scheme, OwnScheme) and "{timestamp}" in scheme.signs
        if is_timed and not any("timestamp" in value for value in sent):
            raise ValueError("it signs {timestamp}, but no header tells the receiver that time")
    return used[len(taken) :]
