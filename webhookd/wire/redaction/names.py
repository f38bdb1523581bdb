"""Secrets that can be told only by the name they are given: `DB_PASSWORD=...`, `"apiKey": "..."`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from webhookd.wire.redaction.rule import Rule, Span, compiled, pattern

_LONGEST_NAME = 80
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_ENDINGS = ("password", "passwords", "passwd", "passphrase", "passcode", "sshpass")
_SECRET_ENDINGS = ("secret", "secrets", "token", "credential", "credentials", "apikey", "apikeys", "keybase")
_SECRET_KEYS = re.compile(
    r"(?:api|access|secret|private|signing|encryption|master|license|auth|account|app|admin|service|role"
    r"|client|subscription|shared|hmac|jwt|webhook|deploy)key(?:data)?$"
)
# Tokens and keys that open nothing: cursors, a tokenizer's marks, a table's columns.
_HARMLESS = re.compile(
    r"(?:page|next|continuation|pagination|sync|cursor|idempotency|cancel|cancellation|question|per|max|first"
    r"|last|eos|bos|pad|unk|sep|cls|mask|stop|start|end|special)token$"
    r"|(?:session|pattern|public|pub|primary|foreign|sort|partition|cache|idempotency|routing|object|gpg)key$"
)
_NOT_A_VALUE = re.compile(
    r"(?i)(?:true|false|yes|no|on|off|null|none|nil|undefined|required|optional|string|str|write|read|inherit"
    r"|include|omit|same-origin|password|secret|token|bearer|basic|\W*|x+|\[redacted\]"
    r"|<[\w .-]*>|\$\{[^{}]*\}?|\$\(.*|\$?\{\{.*|\{[\w.]*\}?|%\w+%|%(?:\(\w+\))?s|\$env:\w+|your[\w -]*)"
    r"|(?-i:\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|[0-9]))"
)

_NAME_END = (
    r"(?i:pass(?:words?|wd|phrase|code)?|pwd?|secrets?|token|key(?:[_-](?:base|data))?|credentials?|auth)"
)
_ASSIGNMENT = (
    rf"{_NAME_END}(?:_?[0-9]{{1,2}})?(?P<closed>\\{{0,7}}[\"']\]?)?"
    r"(?P<sign>(?:: ?(?:str|string))?[ \t]{0,40}+(?::=|=>|=(?![=~])|:(?![:/]))[ \t]{0,40}+|>| (?![-=:]))"
)
_QUOTED = r"""\\"((?:[^\\\n]|\\[^"\n]){0,4096}+)\\"|"((?:[^"\\\n]|\\.){0,4096}+)"|'([^'\n]{0,4096}+)'"""
_BARE = r"""["']?((?:[^\s"'`\\<]|\\(?![nrt"'\\]))++)"""
_CODE = re.compile(r"[A-Za-z_*&$!][\w$.?:>-]*+[(\[].*|[(\[{].*|[A-Za-z_$]+(?:\??\.[A-Za-z_]\w*)+!?")
_IDENTIFIER = re.compile(r"[A-Za-z_*&$.-]+[?!:]?")
_PATH = re.compile(r"(?:~|\.{0,2})(?:/[a-z0-9_.-]+)+/?|https?://.*")


@lru_cache(maxsize=4096)
def kind_of(name: str) -> str | None:
    """`password` if a name is for something a person chose, `secret` if for something generated."""
    words = [word.lower() for word in _WORD.findall(name)]
    joined = "".join(words)
    if not words or words[0] in ("has", "is", "use", "no", "require", "show") or _HARMLESS.search(joined):
        return None
    if joined.endswith(_PASSWORD_ENDINGS):
        return "password"
    if words[-1] in ("pass", "pwd", "pw"):
        other = name in ("PWD", "pwd", "PASS") or words[0] in (
            "old",
            "first",
            "second",
            "test",
            "tests",
            "render",
        )
        return None if other else "password" if len(words) > 1 else "secret"
    if (
        joined.endswith(_SECRET_ENDINGS)
        or _SECRET_KEYS.search(joined)
        or words[-1] in ("auth", "authorization")
    ):
        return "secret"
    return "secret" if words[-1] == "key" and len(words) > 1 and name.isupper() else None


def is_literal(value: str) -> bool:
    """Whether this could be the secret itself, and not a switch, a placeholder or a variable."""
    return len(value) > 200 or not _NOT_A_VALUE.fullmatch(value)


def holds_secret(key: str, value: str) -> bool:
    """Whether the value under a key of a JSON object should be hidden whole."""
    name = key[-_LONGEST_NAME:]
    if name.lower() in ("cookie", "set-cookie"):
        return "=" in value
    kind = kind_of(name)
    return kind is not None and is_literal(value) and (kind == "password" or len(value) >= 6)


def _assignments(text: str) -> Iterator[Span]:
    position = 0
    while match := compiled(_ASSIGNMENT).search(text, position):
        position = match.end()
        name = _name_ending_at(text, match.start("closed" if match["closed"] else "sign"))
        kind = kind_of(name)
        if kind is None or (match["sign"] == " " and not name.startswith("--") and "_" not in name):
            continue
        if quoted := compiled(_QUOTED).match(text, position):
            group = quoted.lastindex or 0
            if _is_quoted_secret(kind, name, match["sign"], quoted[group]):
                yield quoted.span(group)
                position = quoted.end()
        elif bare := compiled(_BARE).match(text, position):
            start, end = bare.span(1)
            value = _without_what_follows(bare[1])
            position = start + len(value)
            last_on_line = text[end : end + 2].strip(" ")[:1] in ("", "\n", "\r", "#", "\\", '"', "'")
            if _is_bare_secret(kind, name, match["sign"], value, last_on_line and value == bare[1]):
                yield start, position


def _name_ending_at(text: str, end: int) -> str:
    backwards = compiled(r"[\w.-]*").match(text[max(end - _LONGEST_NAME, 0) : end][::-1])
    return backwards[0][::-1] if backwards else ""


def _without_what_follows(value: str) -> str:
    """Leave the rest of a query or a connection string, and the punctuation of the code around."""
    return compiled(r"[&;,][A-Za-z_][\w.-]{0,40}=|&&").split(value, 1)[0].rstrip(",;)}")


def _is_quoted_secret(kind: str, name: str, sign: str, value: str) -> bool:
    if not is_literal(value) or value != value.strip() or (sign == " " and not name.startswith("--")):
        return False
    if kind == "password":
        return not value.endswith(":")
    return len(value) >= 6 and " " not in value and not _PATH.fullmatch(value)


def _is_bare_secret(kind: str, name: str, sign: str, value: str, last_on_line: bool) -> bool:
    """Without quotes a value may as well be code or prose, so the way it is written has a say."""
    if len(value) < (3 if kind == "password" else 6) or not is_literal(value):
        return False
    if _CODE.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if not _IDENTIFIER.fullmatch(value):
        return sign != " " or name.startswith("--") or len(value) >= 16
    if re.search(_NAME_END + "$", value[-12:]) and (not name.isupper() or sign != "="):
        return False  # one variable handed to another, as in `password=db_password`
    if sign == "=" and (name.isupper() or name.startswith("--")):
        return True
    if sign == " ":
        return name.startswith("--") and kind == "password" and last_on_line
    if kind == "password" or name.isupper():
        return last_on_line and (sign != " = " or "_" not in value)
    return len(value) >= 20 and "_" not in value


def _looks_chosen(word: str) -> bool:
    """In prose, only a word with a digit or a symbol in it is taken for the password itself."""
    return is_literal(word) and not re.fullmatch(r"[A-Za-z-]+|[0-9]{1,3}", word) and not _CODE.fullmatch(word)


HINTS = (
    "passw",
    "pass ",
    "passphrase",
    "passcode",
    "pwd ",
    "pw ",
    "secret",
    "token ",
    "token_",
    "key ",
    "keys ",
    "key_",
    "key-",
    "credential",
    "auth ",
    "authorization ",
    "cookie ",
)
RULES = (
    Rule(HINTS, _assignments),
    pattern(
        "passw",
        r"""\b[Pp]assword (?:(?:for|of) \S{1,64} )?(?:is|was|to):? +["'`]?([^\s"'`]{3,63}[^\s"'`.,;:)])""",
        _looks_chosen,
    ),
    pattern("passw", r"\blogin\s{1,16}\S{1,128}\s{1,16}password\s{1,16}(\S{6,}+)", _looks_chosen),  # .netrc
    # An environment variable as Kubernetes lists it.
    pattern(
        "value ",
        r"""(?:PASSWORD|SECRET|TOKEN|_KEY)["']?\r?\n {0,40}value: +["']?([^\s"']{4,}+)""",
        is_literal,
    ),
)
