"""Which names stand for a secret, and how much a value must look like one to be masked under such a name."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from webhookd.redaction.rules import compiled, fold

# How much a value looks like a secret, whatever it is called.


class Look(IntEnum):
    NOTHING = 0  # a switch, a placeholder, a path, a version: no name makes it a secret
    WORDS = 1  # swordfish, db-creds
    CHOSEN = 2  # hunter2, Summer-2026
    RANDOM = 3  # what a generator makes


_JUDGED = 200  # a longer value is judged by its start

_PLACEHOLDERS = (
    r"(?i:true|false|yes|no|on|off|null|none|nil|undefined|required|optional|string|str|write|read|inherit"
    r"|include|omit|same-origin|password|pass|secret|token|bearer|basic|enabled|disabled|empty|unset|hidden"
    r"|missing|pending|failed|denied|invalid|incorrect|expired|unchanged|n/a|not set|redacted)",
    r"(?i:x+|your[\w -]*|[\w-]*[_-]here)|<[\w .|/-]*>|\[[A-Z_ ]+\]",  # to be filled in
    r"\W*|\[redacted\]|[\w-]{0,12}(?:\.\.\.|\*{4,}|[xX]{8,})",  # hidden already
    r"\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+(?:[A-Z][a-z]+)*|[0-9]|env:\w+|\(.*)|%\w+%",  # a shell's variables
    r"!(?:secret|vault|Ref|Sub)|[&*][a-z_]+",  # YAML's tags and anchors
    r"[\w :/.-]{0,24}(?:(?:[$#]\{|\{\{).*|\{[a-z_.]*\}[\w {}:/.-]*)",  # templates
    r"\{[a-z_.]*(?:\(.*)?|\{[A-Z]*_[A-Z_]*\}?|%(?:\(\w+\))?s",  # format strings
)
_ORDINARY = (
    r"(?:~|\.{0,2}|\$\w+)(?:/[a-z0-9_.-][\w.-]{0,23}|/[A-Z][a-z]+)+/?|[A-Z]:\\.*",  # paths
    r"(?:[a-z][a-z-]{1,15}/)(?:(?:[a-z-]{1,16}|[0-9]{1,12})/){1,12}[a-z0-9-]{1,16}",  # relative ones
    r"[\w./-]*\.(?:json|ya?ml|toml|txt|pem|key|crt|pub|p12|env|png|jpg|html|md|py|[jt]sx?|go|rs)(?::[0-9:]*)?",
    r"[a-z+]+://.*|(?:arn|pass|env|file):.*|[\w.+-]+@[a-z0-9-]+(?:\.[a-z]{2,})+",  # addresses
    r"[~^<>=v]{0,2}[0-9]+(?:[-.,:/T][0-9x]++)++(?:Z|%|[a-z]{1,2}|-[a-z]+[0-9.]*)?",  # versions and dates
    r"[0-9]+-?(?:%|[mµn]?s|min|[mhdkKM]|[KMG]i?B|bits?|bytes?|char\w*|digits?)",  # amounts
    r"[A-Z]{2,10}-[0-9]{1,6}|#[0-9a-fA-F]{6}",  # tickets and colours
)
_PLACEHOLDER = "|".join(_PLACEHOLDERS)
_NOTHING = "|".join((*_PLACEHOLDERS, *_ORDINARY))
# Their digits are part of the word.
_TERMS = (
    r"(?i)(?<![0-9])(?:sha-?|md|base|utf-?|oauth|u?int|float|argon|pbkdf|pkcs|aes-?|[hre]s|ed|ipv|\b[vxsuif]|_v)"
    r"(?:[1-8]|16|32|64|128|256|384|512|25519)(?![0-9])"
)
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def look_of(value: str) -> Look:
    value = value[:_JUDGED]
    if compiled(_NOTHING).fullmatch(value):
        return Look.NOTHING
    if " " in value:
        return Look.WORDS
    value = compiled(_TERMS).sub("", value.rstrip("!?*"))
    if any(map(_is_scrambled, compiled(r"[A-Za-z0-9]{11,}").findall(value))) or compiled(_UUID).search(value):
        return Look.RANDOM
    mixed = compiled(r"[0-9!#$%^*@+&]").search(value) and compiled(r"[A-Za-z]|[0-9]{4}").search(value)
    return Look.CHOSEN if mixed or _is_scrambled(value) else Look.WORDS


def is_literal(value: str) -> bool:
    """Whether this could be the secret itself, and not a switch, a placeholder or a variable."""
    return not compiled(_PLACEHOLDER).fullmatch(value[:_JUDGED])


def is_chosen(value: str) -> bool:
    return look_of(value) >= Look.CHOSEN


def is_random(value: str) -> bool:
    return look_of(value) is Look.RANDOM


def is_generated(value: str) -> bool:
    """As `is_random`, and also for a short password with a symbol in it."""
    return is_random(value) or (
        is_chosen(value)
        and _is_scrambled(re.sub(r"[\W_]", "", value, count=1))
        and not re.search(r"[\W_].*[\W_]", value)
    )


def _is_scrambled(text: str) -> bool:
    """Names in code fall into words that can be spoken. Random text falls into scraps, or not at all."""
    pieces = _PIECE.findall(text)
    scraps = sum(len(piece) == 1 or not compiled("[aeiouyAEIOUY]").search(piece) for piece in pieces)
    if any(len(piece) >= 20 for piece in pieces):
        return True
    return len(text) >= 8 and scraps >= 2 and (scraps >= 4 or len(text) < 3.3 * len(pieces))


# The names, and the look that each kind of name needs of its value.

LONGEST_NAME = 80


class Place(IntEnum):
    """Where a value stands. The later the place, the more often it holds something else."""

    FIELD = 0  # {"password": "..."}
    QUOTED = 1  # password = "..."
    VARIABLE = 2  # PASSWORD=...
    BARE = 3  # password: ...
    PROSE = 4  # the password is ...


class Kind(NamedTuple):
    name: str
    shortest: int  # a number counts only where this is under six, as it is more often a count than a PIN
    needs: tuple[Look, ...]  # for each Place


_W, _C, _R = Look.WORDS, Look.CHOSEN, Look.RANDOM  # short, so that each kind below is one line
PASSWORD = Kind("password", 1, (_W, _W, _W, _W, _C))
SECRET = Kind("secret", 1, (_W, _W, _W, _C, _R))
TOKEN = Kind("token", 6, (_W, _W, _W, _C, _R))
AUTHORIZATION = Kind("authorization", 6, (_W, _C, _C, _C, _R))
COOKIE = Kind("cookie", 6, (_R, _R, _R, _R, _R))  # and any `name=value`
KEY_VARIABLE = Kind("upper-case key", 6, (_W, _C, _C, _C, _R))
LIKELY = Kind("likely", 6, (_C, _C, _C, _C, _R))
POSSIBLE = Kind("possible", 12, (_R, _R, _R, _R, _R))

# A name is split into lower-case words. The last of these that it holds, anywhere, gives its kind.
_SECRET_WORDS = {
    PASSWORD: r"\w*(?:pass ?wor[dt]s?|passwd|pass ?phrase|passcode)|psk|mnemonic"
    r"|(?:ssh|store|key|require|db|user|admin|root|bind|ftp|smtp|mail|sql)(?:pass|pwd?)"
    r"|(?:seed|recovery) phrase|(?<=\w )(?:pass|pwd|pw)",
    SECRET: r"\w*secrets?(?: key)?|\w*api ?keys?",
    TOKEN: r"\w*token|credentials?|auth|(?:access|private|signing|encryption|master|license|auth|account|app"
    r"|application|admin|service|role|client|subscription|shared|hmac|jwt|webhook|deploy|secret|unseal) ?key",
    AUTHORIZATION: r"authorization",
    COOKIE: r"cookies?",
    LIKELY: r"pass|pwd|pw|creds",
    POSSIBLE: r"(?<=\w )(?:key|pat|salt|hmac|seed)|(?<=api )hash",
}
# Before the secret word, these make it a switch, a count, a cursor or a table's column.
_HARMLESS = re.compile(
    r"^(?:has|is|use|no|needs?|requires?|show|forgot|existing) "
    r"|\b(?:page|next|continuation|pagination|sync|cursor|idempotency|cancel|cancellation|question|per|max"
    r"|first|last|eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|unexpected) ?token$"
    r"|\b(?:session|pattern|public|pub|publishable|primary|foreign|sort|partition|cache|idempotency|routing"
    r"|object|socket|gpg|host|issue|project|row|s|dedup|recv|site) key$"
    r"|\b(?:old|first|second|tests?|render|forward|backward|single|multi) (?:pass|pwd)$"
)
# After it, these say that the value describes the secret...
_DESCRIBES = re.compile(
    r"\b(?:ids?|names?|arn|ref|url|uri|endpoint|host|file|filename|path|dir|sock|env|var|header|field|param"
    r"|type|kind|mode|method|provider|scheme|algorithm|policy|format|pattern|regex|prefix|label|hint|prompt"
    r"|message|error|count|length|len|size|limit|usage|ttl|expiry|expires|timeout|at|version|index|address"
    r"|hash|hasher|digest|sha|fingerprint|user|username|email|py|js|ts|go|rs|java|md)\b"
)
# ...and these only say which one it is. Any other word leaves a doubt.
_QUALIFIES = re.compile(
    r"(?: (?:prod|production|live|stag(?:e|ing)|dev|development|test|local|old|new|previous|current|backup"
    r"|main|primary|secondary|admin|root|db|eu|us|value|string|data|base|b|plain|raw|confirm\w*))*"
)
_ANY_SECRET_WORD = re.compile(r"\b(?:{})\b".format("|".join(f"({each})" for each in _SECRET_WORDS.values())))
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Every name that has a kind holds one of these, so text without them is not searched for names.
_ENDS = " /@_-.0123456789"
HINTS = (
    *("passwor", "passwd", "passphrase", "passcode", "secret", "credential", "authorization", "cookie"),
    *("apikey", "api_keys", "api-keys", "api keys", "mnemonic", "phrase", "api_hash", "apihash"),
    *(word + end for word in ("pass", "pwd", "pw", "psk", "key", "auth", "creds") for end in _ENDS),
    *(word + end for word in ("_pat", "-pat", "_salt", "_hmac", "_seed") for end in _ENDS),
    *("token" + end for end in _ENDS + "abcdefghjklmnopqrtuvwxyz"),  # but not `tokens` or `tokenizer`
    *("key" + word for word in ("base", "data", "prod", "live", "value", "string")),
)

_COLLECTIONS = ("secrets", "credentials", "passwords", "apikeys", "cookies")
_DESCRIPTIONS = frozenset(
    {"type", "name", "id", "title", "description", "provider", "user", "username", "region"}
)
_SENTENCE = re.compile(r"(?=[A-Z][a-z]* ).{0,200}?\b(?i:password|token|secret|key)\b")


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    words = " ".join(_WORD.findall(name)).lower()
    found = list(_ANY_SECRET_WORD.finditer(words))
    if not found or not any(map(fold(name + " ").__contains__, HINTS)):
        return None
    last = found[-1]
    kind, after = list(_SECRET_WORDS)[(last.lastindex or 1) - 1], words[last.end() :]
    if _HARMLESS.search(words[: last.end()]) or _DESCRIBES.search(after):
        return None
    if not _QUALIFIES.fullmatch(after):
        return LIKELY if kind is PASSWORD else POSSIBLE
    return KEY_VARIABLE if last[0] == "key" and name.isupper() else kind


def is_secret(kind: Kind, place: Place, value: str) -> bool:
    """Whether this value, in this place, under a name of this kind, is the secret itself."""
    if len(value) < max(kind.shortest, (1, 1, 3, 3, 6)[place]) or _SENTENCE.match(value):
        return False
    if value.isdigit() and len(value) < 16:
        return kind.shortest < 6 and len(value) > 3 and kind.needs[place] < Look.RANDOM
    if kind is PASSWORD and place <= Place.QUOTED:
        return is_literal(value) and not value.endswith(":") and not value.startswith(("/run/", "/etc/"))
    return look_of(value) >= kind.needs[place]


def is_telling(key: str) -> bool:
    """Whether this key of a JSON object can mark its value as a secret."""
    return kind_of(key[-LONGEST_NAME:]) is not None


def name_inside(outer: str, key: str) -> str:
    """The name that a nested value goes by. In `{"secrets": {"db": ...}}` that is the outer key."""
    if is_telling(key):
        return key
    holds_many = "".join(_WORD.findall(outer[-LONGEST_NAME:])).lower().endswith(_COLLECTIONS)
    return outer if holds_many and key.lower() not in _DESCRIPTIONS else ""


def holds_secret(key: str, value: str) -> bool:
    """Whether the value under this key of a JSON object should be hidden whole."""
    kind = kind_of(key[-LONGEST_NAME:])
    if kind is COOKIE and "=" in value:
        return is_literal(value.partition("=")[2])
    if kind is AUTHORIZATION and not is_literal(value.partition(" ")[2] or value):
        return False
    return kind is not None and is_secret(kind, Place.FIELD, value)
