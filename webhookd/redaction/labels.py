"""Secrets in text that only their name gives away: `DB_PASSWORD=...`, `**API key:** ...`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from webhookd.redaction import names
from webhookd.redaction.names import (
    Kind,
    Look,
    Place,
    is_chosen,
    is_generated,
    is_literal,
    is_secret,
    kind_of,
    look_of,
)
from webhookd.redaction.rules import Rule, Span, compiled

# What may stand between a secret's name and its value.


class Join(NamedTuple):
    pattern: str
    quoted: Place  # where a value in quotes stands after it
    bare: Place  # where a value without quotes does


class Label(NamedTuple):
    """A secret's name as it was found in a text, and what stands around it."""

    name: str
    kind: Kind
    join: str  # its key in _JOINS
    sign: str  # the text between the name and the value
    before: str  # the start of the line, or its last characters before the name


_QUOTE = r"""(?:\\{0,7}+["'`])"""  # it may be escaped for the JSON or the shell around it
_CLOSE = rf"{_QUOTE}?(?:\]|\[[0-9]{{0,4}}\])?\*{{0,2}}"  # what may close a name
_GAP = r"[ \t]{0,40}+"
_THEN_QUOTE = rf"(?=[bru]?{_QUOTE})"

# The first that matches is taken. The comments show each with the name `password`.
_JOINS = {
    # password: |
    "block": Join(rf"{_QUOTE}?: +[|>][+-]?{_GAP}\r?\n", Place.QUOTED, Place.QUOTED),
    # password:, with the value on the next line or in a code fence
    "below": Join(
        rf"{_CLOSE}:\*{{0,2}}{_GAP}\r?\n(?:\s{{0,9}}```\w{{0,9}})?\s{{0,40}}+(?:- )?",
        Place.PROSE,
        Place.PROSE,
    ),
    # <password> and <key>password</key><string>
    "element": Join(
        rf"{_QUOTE}?>(?=[^<\n]{{1,512}}+</)|</(?:key|name)>\s{{0,40}}<(?:string|value)>",
        Place.QUOTED,
        Place.VARIABLE,
    ),
    # key="password" value=, and `name: PASSWORD` with `value:` on the next line
    "sibling": Join(
        rf"{_QUOTE}?,?\s{{1,40}}+{_QUOTE}?(?:[Vv]alue|content){_QUOTE}? ?[:=]{_GAP}",
        Place.QUOTED,
        Place.VARIABLE,
    ),
    # env.PASSWORD ||, ("--password", default=, and variable "password" { default =
    "default": Join(
        rf"{_QUOTE}?(?:, None)?[\])]?"
        r"(?: (?:\|\||\?[?:]|or|\{) |, ?(?:default|fallback) ?= ?| \{[^{}]{0,240}?default += ?)"
        + _THEN_QUOTE,
        Place.QUOTED,
        Place.QUOTED,
    ),
    # getenv("PASSWORD", and setPassword(
    "argument": Join(rf"(?:{_QUOTE}, ?|\(){_THEN_QUOTE}", Place.PROSE, Place.PROSE),
    # password: str =, and var password string =
    "typed": Join(rf"(?:: ?[\w&\[\]<>|.' ]{{1,32}}?| string) = {_THEN_QUOTE}", Place.QUOTED, Place.QUOTED),
    # password=, ["password"] = and 'password' =>
    "equals": Join(rf"{_CLOSE}{_GAP}(?::=|=>|<-(?= )|(?:\?|\|\|)?=(?![=~])){_GAP}", Place.QUOTED, Place.BARE),
    # password:, "password": and **Password:**
    "colon": Join(rf"{_CLOSE} ?:(?![:/])(?:\*\*|__|\*(?= ))?{_GAP}", Place.QUOTED, Place.BARE),
    # the password for admin is, Password [None]:, and | Password |
    "prose": Join(
        rf"{_CLOSE}(?: is \w{{1,12}}(?= for))?"
        r"(?: (?:for|of|on)(?: [^\s:]{1,64}+){1,3}?| [0-9]| [\[(][^\n]{1,24}?[\])])?"
        r"(?::| (?:is|was|(?:is |was |has been )?(?:set|reset|changed) to|to)(?: now)?:?| {1,40}+[-\u2013|])"
        r"[ \t]{1,40}+\*{0,2}",
        Place.PROSE,
        Place.PROSE,
    ),
    # --password, ENV PASSWORD, and gh secret set PASSWORD --body
    "space": Join(r"[ \t]{1,40}+(?:--(?:body|value)[ =])?(?![-=:])", Place.PROSE, Place.PROSE),
    # Anything else. Only a generated word later on the line counts then.
    "other": Join(r"(?=[^\w\s/])", Place.PROSE, Place.PROSE),
}

_ANY_JOIN = "|".join(f"(?P<{name}>{join.pattern})" for name, join in _JOINS.items())
# From anywhere in a name to the start of its value. The group that matches is named for its join.
_REST_OF_LABEL = rf"[\w.-]{{0,64}}+(?<!\.)(?:{_ANY_JOIN})"


# Finding a name, and the value after it.

# A string, with the prefix or the call that code may put before it, as in b"..." and SecretStr("...").
_QUOTED = (
    r"(?:[bru@]|(?P<call>[\w.:\[\]]{1,32}+\())?(?:\"\"(?=\")|''(?='))?"
    r"""(?:\\"((?:[^\\\n]|\\[^"\n]){0,4096}+)\\"|"((?:[^"\\\n]|\\.){0,4096}+)"|'([^'\n]{0,4096}+)'"""
    r"|`([^`\n]{0,4096}+)`)"
)
_BLOCK = r"([ \t]{1,40}+)(\S.*+(?:\n\1.*+)*+)"
_SCHEME = r"(?i:basic|bearer|token|bot|apikey|key|splunk)"
_AUTHORIZATION = (
    rf"\[?(?:{_QUOTE})?(?:(?P<known>{_SCHEME}) +|[A-Za-z][\w-]{{1,23}}+ +)?"
    r"""(\w{1,32}+=(?:"[^"\n]*+"|[^\s"'\\=]++)(?:,? ?\w{1,32}+=(?:"[^"\n]*+"|[^\s"'\\]++))*+"""
    r"|[\w.~+/=|:!*#-]{4,}+)"
)
_COOKIES = rf"""\[?(?:{_QUOTE})?([\w.-]{{1,64}}+=(?![$<{{])((?:(?<==)"[^"\s]++"|[^\n"'\\])++))"""


_SURE = (names.PASSWORD, names.SECRET, names.TOKEN, names.AUTHORIZATION, names.COOKIE)
_NEAR = 64
_GENERATED = r"""(?<=[\s"'`\[=:])(?![a-z]{2,8}_)[A-Za-z0-9][\w+/!#*.-]{8,254}[\w+/]={0,2}(?![\w(\[=:@])"""
_ANOTHER_SUBJECT = (
    r"""\n|\\n|[,;&] ?["']?(?!default|value)\w+\\?["']? ?[:=]|\w (?!default|value)\w+="""
    r"|(?i:(?:\b|_)(?:id|name|hash|sha[0-9]*|h1|fingerprint|commit|public|user|session|file|from|by)(?:\b|_))"
)


def _find(text: str, starts: Sequence[int]) -> Iterator[Span]:
    done, rest_of_label = 0, compiled(_REST_OF_LABEL).match
    for at in starts:
        if at < done or not (match := rest_of_label(text, at)):
            continue
        done = match.end()
        if label := _label(text, match):
            start = done
            span, done = (None, start) if label.join == "other" else _value(text, start, label)
            if span := span or _nearby(text, start, label):
                done = max(done, span[1])
                yield span
        else:
            done = match.start(match.lastindex or 0)  # the join may hold the next name


def _label(text: str, match: re.Match[str]) -> Label | None:
    join = match.lastgroup or ""
    end = match.start(join)
    # Read backwards, and stop at the letter of an escape such as `\n`.
    backwards = text[max(end - names.LONGEST_NAME, 0) : end][::-1]
    found = compiled(r"((?:(?![nrt]\\)[\w.-])*+)( [A-Za-z]{2,16}+)?").match(backwards)
    assert found
    name = found[1][::-1]
    # In prose a name has two words, as in `API key`.
    kind = kind_of(found[0][::-1] if found[2] and name.lower() in ("key", "token", "phrase") else name)
    if kind is None or (kind is names.POSSIBLE and name.lower() == "key" and join != "colon"):
        return None
    before = backwards[len(name) :].partition("\n")[0][::-1]
    if join == "element" and not before.endswith(("<", ":", '"', "'", ">")):
        return None
    if name == "PASS" and join != "equals":  # a test's verdict
        return None
    return Label(name, kind, join, match[join], before)


def _value(text: str, start: int, label: Label) -> tuple[Span | None, int]:
    """The secret that begins here, if it is one, and where to go on searching."""
    if label.kind in (names.AUTHORIZATION, names.COOKIE) and (span := _header(text, start, label)):
        return span, span[1]
    if label.join == "block":
        first = compiled(r"[ \t]{1,40}+(\S[^\r\n]*+)").match(text, start)
        block = (
            first and is_secret(label.kind, Place.QUOTED, first[1]) and compiled(_BLOCK).match(text, start)
        )
        return (block.span(2), block.end()) if block else (None, start)
    if quoted := compiled(_QUOTED).match(text, start):
        group = quoted.lastindex or 0
        is_value = _is_quoted_secret(label, quoted, quoted[group])
        return (quoted.span(group), quoted.end()) if is_value else (None, start)
    return _bare_value(text, start, label)


def _nearby(text: str, start: int, label: Label) -> Span | None:
    """No list of joins is complete, so a generated word soon after a sure name is taken for its value."""
    if label.kind not in _SURE or label.name.lower().endswith("auth") or label.before.endswith("/"):
        return None
    position = start
    while found := compiled(_GENERATED).search(text, position, start + _NEAR + 256):
        between = text[start - len(label.sign) : found.start()]
        if len(between) > _NEAR or compiled(_ANOTHER_SUBJECT).search(between):
            break
        is_quoted, word = between[-1] in "\"'`", found[0]
        # Hashes and UUIDs have one case, and so count only in quotes.
        if is_generated(word) and (is_quoted or not (word.islower() or word.isupper())):
            return found.span()
        position = found.end()
    return None


def _header(text: str, start: int, label: Label) -> Span | None:
    if label.kind is names.COOKIE:
        match = compiled(_COOKIES).match(text, start) if label.join not in ("prose", "space") else None
        return match.span(1) if match and (len(match[2]) > 64 or is_literal(match[2])) else None
    match = compiled(_AUTHORIZATION).match(text, start)
    if not match or compiled(_CALL).match(text, match.start(2)) or compiled(_CODE).fullmatch(match[2]):
        return None
    named = match["known"] and not label.sign.isspace() and label.join != "prose"
    return match.span(2) if (is_literal(match[2]) if named else _is_credential(match[2])) else None


def _is_credential(value: str) -> bool:
    return len(value) >= 8 and is_chosen(value.replace(" ", ""))


def _is_quoted_secret(label: Label, quoted: re.Match[str], value: str) -> bool:
    # In `"password: " + name + "!"` the first quote closes a string and does not open one.
    if compiled(r"[\s,)].*|.*\s|\+.*\+|\..*\.").fullmatch(value):
        return False
    # A shell's command, or a regular expression.
    if (label.sign == "=" and quoted[0][0] == "`") or (quoted[0][:2] in ("r'", 'r"') and "[" in value):
        return False
    if compiled(r"[A-Z]+(?:_[A-Z]+)+").fullmatch(value) and kind_of(value):  # the variable that holds it
        return False
    if quoted["call"] and "secret" not in quoted["call"].lower():
        return False
    place = Place.PROSE if quoted["call"] else _place_of_quoted(label, value)
    return is_secret(label.kind, place, value) and not (place is Place.PROSE and _is_a_name(value))


def _place_of_quoted(label: Label, value: str) -> Place:
    match label.join:
        case "prose" if label.kind is names.PASSWORD and label.sign.endswith(("is ", "was ")):
            return Place.QUOTED
        case "space" if label.name.startswith("-") or label.name.isupper():
            return Place.QUOTED
        case "argument" if label.name.isupper() and not value.isupper():  # a default, or the next in a list
            return Place.QUOTED if compiled(r"\w\(.$").search(label.before) else Place.PROSE
    return _JOINS[label.join].quoted


# A value without quotes, where nothing says where it ends or that it is not code or prose.

_SIGN = r"""[^\s"'`\\<]|\\(?![nrt"'\\])"""
_WHOLE_WORD = rf"""["']?((?:(?!&&)(?:{_SIGN}))++)"""
_TO_NEXT_PAIR = rf"""["']?((?:(?![&;,][A-Za-z_][\w .-]{{0,40}}+=|&&)(?:{_SIGN}))++)"""  # as in a query
_PHRASE = r"[a-z]{2,16}+(?: [a-z]{2,16}+){2,23}+(?=\r?\n|\Z)"
_LINE_END = r"""[ \t]*(?:[\r\n#"'\\]|\Z| -)"""

_CALL = r"(?:[A-Za-z_*&$!][\w$.?:>-]{0,80}+)?[(\[{<]"
_CODE = (
    r"[a-z_$]\w*(?:(?:\??\.|->)\w+)+!?|\w+(?:\.|::)[A-Z_]+|[*&]\w+"  # settings.password, Config.DEFAULT
    r"|bytes|bool|boolean|int|number|text|any|object|unknown|await|new|(?:[A-Z][a-z]+)*(?:Str|String|Field)"
)
# These words make a sentence about a password out of what could be a passphrase.
_SENTENCE = (
    r"\b(?:the|an?|is|are|was|be|must|should|not|no|to|too|of|for|in|with|and|or|if|that|this|you|your"
    r"|password|please|cannot)\b"
)


def _bare_value(text: str, start: int, label: Label) -> tuple[Span | None, int]:
    place = _place_of_bare(label)
    if label.before.endswith("${"):  # the default in ${PASSWORD:-...}
        match = compiled(r"-?([^\s{}?+][^\s{}]{0,255}+)\}").match(text, start)
        return match.span(1) if match and is_secret(label.kind, Place.VARIABLE, match[1]) else None, start
    if (call := compiled(_CALL).match(text, start)) and _is_call(text, call, place):
        return None, call.end()  # its arguments may hold a secret
    if span := _passphrase(text, start, label, place):
        return span, span[1]
    alone = label.name.isupper() and not label.before.endswith((";", "&", "?", ","))
    match = compiled(_WHOLE_WORD if alone else _TO_NEXT_PAIR).match(text, start)
    if not match:
        return None, start
    value = match[1].rstrip(".,;:)}*" if place is Place.PROSE else ",;:)}")  # the punctuation around it
    if match[1].startswith("{") and match[1].rstrip(";").endswith("}"):  # as ODBC quotes a value
        value = match[1].rstrip(";")
    end = match.start(1) + len(value)
    if is_secret(label.kind, place, value) and not _is_code_or_prose(text, end, value, label, place):
        return (match.start(1), end), end
    # A word after a space may be the next name. Other text is passed over, to keep the search linear.
    return None, start if label.sign[-1].isspace() else end


def _place_of_bare(label: Label) -> Place:
    is_option = label.name.startswith("--")
    if label.sign == "=" or (label.sign.startswith(": ") and label.name.isupper() and "_" in label.name):
        return Place.VARIABLE if label.name.isupper() or is_option else Place.BARE
    if label.sign == ":":  # as in auth:8080 and auth:user-1001
        return Place.PROSE
    if (label.join == "space" and is_option) or (label.join == "below" and label.sign.endswith(" ")):
        return Place.BARE
    return _JOINS[label.join].bare


def _is_call(text: str, call: re.Match[str], place: Place) -> bool:
    """A password may have a bracket in it too, so the rest must look like code."""
    head = call[0][:-1]
    if place is Place.VARIABLE and call[0] != "${":
        closed = compiled(r"""["')\]]|[a-z_.]{1,40}+[)\],]""").match(text, call.end())
        return bool(closed and head) and not is_chosen(head)
    return (
        bool(compiled(r"[a-z0-9_.]*").fullmatch(head))
        or not is_chosen(head.strip("*&$!"))
        or bool(kind_of(head))
    )


def _passphrase(text: str, start: int, label: Label, place: Place) -> Span | None:
    """Several plain words that fill the line of a setting."""
    if label.kind is not names.PASSWORD or place is Place.PROSE or label.before.strip(" \t+-0123456789:|"):
        return None
    match = compiled(_PHRASE).match(text, start)
    return match.span() if match and (label.sign == "=" or not compiled(_SENTENCE).search(match[0])) else None


def _is_code_or_prose(text: str, end: int, value: str, label: Label, place: Place) -> bool:
    if place is Place.VARIABLE and label.sign.startswith(":") and look_of(value) is Look.WORDS:
        return not compiled(_LINE_END).match(text, end)
    if place is Place.VARIABLE:
        return bool(compiled(r"(?:os|process|settings|config|self|var)\.[\w.]+").fullmatch(value))
    if label.join == "below" and (text[end : end + 1] == ":" or not compiled(_LINE_END).match(text, end)):
        return True  # a nested key, or a sentence
    if _is_a_name(value) or (place is Place.PROSE and compiled(r"[\w.-]+=[^=]").match(value)):
        return True
    if look_of(value) > Look.WORDS and not compiled(r"(?:[a-z_]+[0-9]?\.)+[a-z_]+[0-9]?").fullmatch(value):
        return False
    if compiled(_CODE).fullmatch(value) or (label.join == "space" and value.isupper()):
        return True
    if label.sign == "=":
        return text[end : end + 1] in (",", ")")
    # With spaces around it, `=` is a setting only at the margin. Elsewhere it is code.
    is_statement = "=" in label.sign and (label.before or "_" in value or "." in label.name)
    return bool(is_statement) or label.before.endswith("/") or not compiled(_LINE_END).match(text, end)


def _is_a_name(value: str) -> bool:
    """One name beside another, as in `password=db_password` and `["password", "password2"]`."""
    has_words = compiled(r"[A-Za-z][a-z]*(?:[_.-][A-Za-z]+|[A-Z][a-z]+)+[0-9]?|[A-Z_.]+[0-9]?|password[12]")
    return len(value) < 40 and bool(has_words.fullmatch(value)) and kind_of(value) is not None


RULES = (Rule(names.HINTS, _find),)
