"""The keys that shape a request and its connection. They hold a config's secrets."""

import os
import re
from typing import Any

from webhookd.config import values
from webhookd.config.document import Node
from webhookd.config.environment import Environment
from webhookd.config.model import Tls
from webhookd.config.secrecy import looks_like_token, names_a_secret
from webhookd.config.urls import check_url, url_secrets

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = frozenset(
    {"host", "content-length", "content-encoding", "transfer-encoding", "connection", "upgrade", "expect"}
)
_JINJA_OPENER = re.compile(r"\{(?=[{%#]|$)")


def url(node: Node, env: Environment) -> str:
    address = values.text(node, env)
    if "${" in address:
        raise ValueError("holds a ${...} that is not a plain ${NAME}; defaults are not supported")
    address = check_url(address)
    env.hide(*url_secrets(address))
    after_host = re.sub(r"^[^/]*//[^/?]*", "", address)
    env.hide(*(v for v in env.used_in(node.written or "") if v in after_host and not v.startswith("/")))
    return address


def secret(node: Node, env: Environment) -> str | None:
    value = node.scalar
    if value is None and not node.written:  # what `secret: #abc` comes to
        raise ValueError("has no value; put it in quotes, or remove the key to send unsigned")
    if value is None or value == "":
        return None
    if not isinstance(value, str):
        env.hide(node.written or "")
        kind = "true or false" if isinstance(value, bool) else "a number"
        raise ValueError(f"was read by YAML as {kind}; put it in quotes")
    value = env.expand(value)
    env.hide(value)
    return value


def secret_from_variable(node: Node, env: Environment) -> str:
    value = env.require(values.variable(node, env))
    env.hide(value)
    return value


def bearer(node: Node, env: Environment) -> str:
    token = secret_from_variable(node, env).strip()
    if not _HEADER_VALUE.fullmatch(token):
        raise ValueError("names a token that holds a line break or a character outside ASCII")
    return token


def headers(node: Node, env: Environment) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, child in values.mapping(node).items():
        shown = values.quoted(name)
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"has {shown}, which is not a valid header name")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"cannot set {shown}, which belongs to the connection")
        if name.lower() in map(str.lower, found):
            raise ValueError(f"has {shown} twice")
        if child.written is None or child.is_null:
            raise ValueError(f"needs text for {shown}; put the value in quotes")
        value = found[name] = values.text(child, env) if child.written.strip() else ""
        if not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"has a line break or a character outside ASCII in the value of {shown}")
        env.hide(*(v for v in env.used_in(child.written) if not _is_public(name, v)))
        if names_a_secret(name):
            env.hide(value, value.rpartition(" ")[2])  # also without its scheme, as in `Bearer x`
        elif not _is_public(name, value):
            env.hide(*filter(looks_like_token, value.split()))
    return found


def options(node: Node, env: Environment) -> dict[str, Any]:
    return {key: values.plain(child, env) for key, child in values.mapping(node).items()}


def template(node: Node, env: Environment) -> str:
    if node.written is None:
        raise ValueError("must be text; put quotes around it, or write it as a | block")
    values.text(node, env)
    env.hide(*filter(looks_like_token, env.used_in(node.written)))
    # A variable's value is text, whatever Jinja would make of it.
    return env.expand(node.written, lambda value: _JINJA_OPENER.sub('{{ "{" }}', value))


def tls(node: Node, env: Environment) -> Tls:
    files = values.record(node, env, dict.fromkeys(("ca_file", "cert_file", "key_file"), values.file))
    env.files.update(files.values())
    for key, path in files.items():
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise ValueError(f"has a {key} that is missing or unreadable: {path}")
    if "key_file" in files and "cert_file" not in files:
        raise ValueError("has a key_file but no cert_file")
    return Tls(**files)


def _is_public(header: str, value: str) -> bool:
    if header.lower() in ("content-type", "accept", "user-agent"):
        return True
    return "." in value and not looks_like_token(value) and not names_a_secret(header)  # a host or a version
