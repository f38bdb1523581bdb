"""Secrets that can be told by their own shape, or by the URL, the code or the command that they stand in."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from webhookd.redaction.names import is_chosen, is_generated, is_literal, is_random
from webhookd.redaction.rules import WORD_START, Rule, Span, around, compiled, fold, starting, within


def _token(prefixes: str, rest: str) -> Rule:
    source = WORD_START + f"(?:{prefixes.replace('.', '[.]')}){rest}"
    # Words joined by dashes can have a token's shape too.
    return starting(
        prefixes, source, lambda token: not compiled(r"(?:v[0-9]\b|[a-z]++|[-_.])++").fullmatch(token)
    )


TOKENS = (
    _token("sk-", r"(?=[\w-]{0,60}?[A-Za-z0-9]{12})[\w-]{16,}+"),  # OpenAI, Anthropic, OpenRouter
    _token("sk_live_|sk_test_|rk_live_|rk_test_", r"\w{10,}+"),  # Stripe
    _token("sk_|gsk_", r"[A-Za-z0-9]{32,}+"),  # ElevenLabs, Groq
    _token("tk_", r"[a-z0-9]{29}\b"),  # ntfy
    _token("whsec_|whsk_|whk_", r"[\w+/=-]{12,}+"),  # signing keys, and webhookd's own API tokens
    _token("ghp_|gho_|ghu_|ghs_|ghr_", r"[A-Za-z0-9]{20,}+"),
    _token("github_pat_|dckr_pat_|glpat-|glptt-|glrt-|gldt-|glsa_|glc_", r"[\w=-]{20,}+"),
    _token("xoxa-|xoxb-|xoxc-|xoxe-|xoxp-|xoxr-|xoxs-|xapp-", r"[0-9][\w-]{9,}+"),  # Slack
    _token("AKIA|ASIA", r"[A-Z0-9]{16}\b"),  # AWS
    _token("AIza", r"[\w-]{30,}+"),  # Google
    _token("ya29.|GOCSPX-", r"[\w.-]{20,}+"),
    _token("hf_|npm_|r8_|doo_v1_|dop_v1_|dor_v1_", r"[A-Za-z0-9]{30,}+"),
    _token("xai-|pplx-|tvly-|tvly-dev-|tvly-prod-", r"[A-Za-z0-9]{24,}+"),
    _token("pypi-Ag|tskey-|hvs.", r"[\w-]{20,}+"),  # PyPI, Tailscale, Vault
    _token("SG.", r"[\w-]{16,32}+\.[\w-]{16,}+"),  # SendGrid
    _token("AGE-SECRET-KEY-1", r"[A-Z0-9]{40,}+"),
    # A JSON Web Token. The match takes in a look-alike too, so that nothing inside it is tried again.
    starting(
        "eyJ",
        WORD_START + r"eyJ[\w-]*+(?:\.[\w-]++)*+",
        lambda token: token.count(".") > 1 and len(token) > 30,
    ),
    starting(":AA", r"(?<=[0-9]{6}):(AA[\w-]{30,}+)", word=False),  # a Telegram bot's
)

_LOGIN = r"""://[^\s:/?#"'<>\\\[]{0,128}+:(?![0-9]{1,5}[/?#])"""  # up to a password, and not up to a port

IN_ADDRESSES = (
    # A password may hold an `@` or a `/` that should have been encoded.
    around("@", _LOGIN + r"""(?:([^\s/"'<>\\]{1,256})|([^\s@"'<>\\]{1,64}+))@(?=[\w\[$])""", is_literal),
    around("@", r"://([A-Za-z0-9_-]{20,256}+)@"),
    around("hooks.slack.", r"hooks\.slack\.com\\?/(?:services|workflows|triggers)\\?/((?:\w|\\?/){16,}+)"),
    around("/webhooks/", r"discord(?:app)?\.com/api/(?:v[0-9]{1,2}/)?webhooks/[0-9]{1,24}/([\w-]{16,}+)"),
    around("/bot", r"/bot[0-9]{5,12}:([\w-]{20,}+)"),
    around("/webhookb2/|/hooks/catch/", r"(?:office\.com/webhookb2|zapier\.com/hooks/catch)/([\w@/-]{8,}+)"),
    starting(
        "?sig=|?signature=|-signature=|?key=|?code=",
        r"(?:[?&]|(?<=X-Amz)-|(?<=X-Goog)-)(?:sig|[Ss]ignature|key|code)=([\w%+/=.~-]{16,}+)",
        is_random,
        word=False,
    ),
    around("@tcp|@unix", r"(?<=\w):([^\s:]{1,128}?)@(?:tcp|unix)\(", is_literal),  # Go's MySQL driver
    starting("oracle:thin:", r"oracle:thin:\w{1,64}+/([^\s@]{1,128}+)@", is_literal),  # Oracle's JDBC driver
    # A line of PostgreSQL's .pgpass.
    starting(":5432:", r"(?m):5432:[\w*-]{1,64}+:[\w*.-]{1,64}+:(\S{1,128}+)$", is_literal, word=False),
)

_STRING = r"""[bu]?\\?["']([^"'\\\n]{1,256}+)\\?["']"""

IN_CODE = (
    starting("bearer ", r"(?i:bearer) +([\w.~+/=|:-]{12,}+)", is_chosen),
    # The second of a pair, as in auth=("admin", "...") and smtp.login(user, "...").
    starting(
        "auth |login |credential |credentials ",
        r"""(?i:auth ?= ?|auth|login|credentials?)\([^\s,()]{1,64}+, ?""" + _STRING + r"\)",
        is_literal,
        word=False,
    ),
    # The argument after the user's name, as in connect(host, "app", "...").
    starting(
        "connect |connection ",
        r"""(?i:connect|connection)\([^\s,()]{1,200}+, ?[^\s,()]{1,64}+, ?""" + _STRING + r"[,)]",
        is_chosen,
        word=False,
    ),
    starting(
        "jwt.",
        r"jwt\.(?:sign|verify|encode|decode)\((?:[\w.]{1,64}+|\{[^{}]{0,200}+\}), ?" + _STRING,
        is_literal,
    ),
    # A random word alone on the line below a heading or an option that names it.
    starting(
        "password |secret |token |api key ",
        r"(?i:password|secret|token|api key)"
        r"\*{0,2}\r?\n\s{0,16}+(?:- )?"
        r"""[`*"']{0,2}([\w+/=!#.~-]{11,255}[\w=])(?=[`*"'.]{0,3}(?:\r?\n|\Z))""",
        lambda word: is_generated(word) and not word.islower(),
        word=False,
    ),
    starting(
        "identified |with password|encrypted password|login password",
        r"(?i)(?:identified (?:with \w{1,40} )?by|(?:with|encrypted|login) password) +'([^'\n]{1,256})'",
        is_literal,
    ),
    # Each value of a map or list of secrets, on one line or as YAML indents it.
    within(
        starting(
            "secrets|credentials|cookies|passwords|api_keys",
            r"""(?i)(?:secrets|credentials|cookies|passwords|api_keys)["']? ?[:=] ?"""
            r"(?:[{\[][^{}\[\]]{0,2000}+|(?:\r?\n[ \t]++[^\n]*+)++)",
        ),
        r"""(?m)(?:(?<!_id)(?<!_id["'])(?<!name): |[\[,-] ?)["']?([\w+/=.~-]{12,}+)(?=["']?(?:[,}\]\r]|$))""",
        is_random,
    ),
    # The values of a Kubernetes Secret.
    within(
        around(
            "kind: Secret",
            r"(?m)^[ +-]{0,8}(?:data|stringData):\r?\n(?:[+-]? {2,16}+[\w.-]{1,253}+: \S++\r?(?:\n|\Z))++",
        ),
        r": (\S{4,}+)",
        is_literal,
    ),
)

# Our own signatures, should a receiver echo the request: they are good for a replay while they are fresh.
SIGNATURES = (
    around("sha256", r"sha256(?:=|%3[Dd]|\\u003[Dd])([0-9a-f]{64})"),
    around("v2", r"(?i)signature[-_]?v2(?:[-_]?previous)?[^\n]{1,24}?([0-9a-f]{64})"),
    around("v1,|v1a,", r"\bv1a?,((?:[A-Za-z0-9+=]|\\?/){43,}+)"),
)


# Private keys, whatever stands before each line, and also when only a part of one is shown.

_MARKER = r"-{4,5} ?(BEGIN|END) ([A-Z0-9 ]{1,40}?) ?-{4,5}"
_BASE64 = r"[A-Za-z0-9+/=]{16,}+"
_FIRST_GAP = 300  # room for the headers of an encrypted key, or for a short last line
_GAP = 200  # room for the file's name and the line's number, which grep puts before each line

# How the first line of a key begins in base64, with or without the marker above it.
_OPENINGS = {
    "IBADANBgkqhkiG9w0BAQEFAAS": 6,  # PKCS 8 RSA; the number says how many characters come before
    "IBAAKC": 6,  # PKCS 1 RSA
    "MIGHAgEAMBMG": 0,  # PKCS 8 elliptic curve
    "MHcCAQEE": 0,  # SEC 1 elliptic curve
    "MC4CAQAwBQYDK2V": 0,  # Ed25519 and X25519
    "b3BlbnNzaC1rZXktdjE": 0,  # OpenSSH
    "LS0tLS1CRUdJTiBQUklWQVRF": 0,  # a whole PEM file, encoded once more
    "LS0tLS1CRUdJTiBSU0EgUFJJVkFU": 0,
    "LS0tLS1CRUdJTiBFQyBQUklWQVRF": 0,
    "LS0tLS1CRUdJTiBPUEVOU1NI": 0,
    "Private-Lines": 0,  # PuTTY
}


def _between_markers(text: str, starts: Sequence[int]) -> Iterator[Span]:
    for left, right in pairwise([None, *compiled(_MARKER).finditer(text), None]):
        body = text[left.end() if left else 0 : right.start() if right else None]
        begins = left if left and left[1] == "BEGIN" and "PRIVATE KEY" in left[2] else None
        ends = right if right and right[1] == "END" and "PRIVATE KEY" in right[2] else None
        ahead = _key_length(body) if begins else 0
        behind = _key_length(body[::-1]) if ends else 0
        if (
            begins
            and ends
            and (ahead or behind or compiled(r"(?:\s|\\n)*+[\w+/=.]++(?:\s|\\n)*+").fullmatch(body))
        ):
            yield begins.start(), ends.end()
        elif begins and ahead:
            yield begins.start(), begins.end() + ahead
        elif ends and behind:
            yield ends.start() - behind, ends.end()


def _from_openings(text: str, starts: Sequence[int]) -> Iterator[Span]:
    done = 0
    for start in starts:
        for opening, before in _OPENINGS.items():
            if start >= done and text.startswith(opening, start):
                first = max(start - before, 0)
                done = _key_length(text, first)
                if done > first:
                    yield first, done


def _key_length(text: str, start: int = 0) -> int:
    """Where the lines of base64 end that follow each other from `start` on."""
    end, search = start, compiled(_BASE64).search
    position, gap = start, _FIRST_GAP
    while (run := search(text, position, end + gap + 16)) and (
        end == start or text.count("\n", end, run.start()) < 3
    ):
        whole = compiled(_BASE64).match(text, run.start()) or run
        position = whole.end()
        if _is_key_material(whole[0]):
            end, gap = position, _GAP
    return end


def _is_key_material(run: str) -> bool:
    """A path, a hash or a long name has the same characters, but one case, or no digit and few capitals."""
    if len(run) >= 60:
        return True
    if run in (run.lower(), run.upper()):
        return False
    return compiled("[0-9+=]").search(run) is not None or sum(map(str.isupper, run)) > len(run) / 5


PRIVATE_KEYS = (
    Rule((fold("PRIVATE KEY"),), _between_markers),
    Rule(tuple(map(fold, _OPENINGS)), _from_openings),
)


# Passwords that a command takes under a short option, on a command line or in a list of arguments.

_NEXT = r"""(?:[ \t]++|\\?["'], ?\\?["'])"""  # from one argument to the next
_LATER = rf"(?:(?:[^\n;|&]|(?<=\\)\n){{0,240}}?)??{_NEXT}"  # to a later argument of the same command
_WORD = r"""[^\s'"\\;|&`<>]"""
_ARGUMENT = (
    rf"""(?:\\?'(?!, ?')([^'\n]{{1,256}}?)\\?'|\\?"(?!, ?\\?")([^"\n]{{1,256}}?)\\?"|((?!-){_WORD}++))"""
)
# Other programs' options begin with -p too: docker's ports, and find's -print.
_NOT_A_PASSWORD = r"[0-9.]+(?::[0-9]+)+|rint[0f]?|rune|erm|ath"


def _after(commands: str, option: str) -> Rule:
    source = rf"{WORD_START}(?:{commands})[a-z-]{{0,8}}+(?=[ \t\\\"']){option}{_ARGUMENT}"
    return starting(
        commands, source, lambda value: is_literal(value) and not compiled(_NOT_A_PASSWORD).fullmatch(value)
    )


IN_COMMANDS = (
    _after("mysql|mariadb|unrar", rf"{_LATER}-p"),
    _after("7z x|7z e|7z a", rf"{_LATER}-p"),
    _after("sshpass", rf"{_NEXT}-p{_NEXT}?"),
    _after("login|mongo|twine", rf"{_LATER}-p{_NEXT}(?![0-9]{{1,5}}\b)"),
    _after("redis-cli", rf"{_LATER}-a{_NEXT}"),
    _after("sqlcmd|zip|unzip|mosquitto_pub|mosquitto_sub|ipmitool", rf"{_LATER}-P{_NEXT}?"),
    _after("ldap|add-generic-password", rf"{_LATER}-w{_NEXT}"),
    _after("ssh-keygen", rf"{_LATER}-[NP]{_NEXT}"),
    _after("smbclient|rpcclient", rf"{_LATER}-U{_NEXT}[\w\\/.@-]{{1,64}}+%"),
    _after("sqlplus", rf"{_NEXT}\w{{1,64}}+/"),
    _after("htpasswd", rf"{_NEXT}-[A-Za-z]{{0,5}}b[A-Za-z]{{0,5}}(?:{_NEXT}{_WORD}{{1,200}}+){{2}}{_NEXT}"),
    _after(
        "rabbitmqctl add_user|rabbitmqctl change_password|net user", rf"{_NEXT}{_WORD}{{1,64}}+{_NEXT}(?!/)"
    ),
    _after("vault login", rf"{_NEXT}(?=[\w.-]{{20}})"),
    _after("ConvertTo-SecureString", r" (?:-String )?"),
    starting("pass:", rf"(?<=[ \t\"'])pass:({_WORD}{{3,}}+)", is_literal),  # OpenSSL
    starting(
        "curl ",
        r"""curl\b(?:(?!curl\b)[^\n;|]|(?<=\\)\n){0,400}?[ \t"']"""
        rf"""(?:-[a-zA-Z]{{0,4}}u|--user|--proxy-user)(?:{_NEXT}|=)?\\?["']?[^\s:"']{{0,128}}+:([^\s"'\\]++)""",
        is_literal,
    ),
    starting(
        "curl ",
        r"""curl\b(?:(?!curl\b)[^\n;|]|(?<=\\)\n){0,400}?[ \t"']"""
        rf"""(?:-b|--cookie){_NEXT}(?:\\?["']([\w.-]{{1,64}}+=(?!\$)[^\n"'\\]++)|([\w.-]{{1,64}}+=(?!\$){_WORD}++))""",
    ),
    around(
        "sudo -S|chpasswd|--password-stdin|--with-token",
        r"""echo +(?:-n )?["']?([^\s"'|]{1,256}+)["']? *\| *"""
        r"""(?:sudo -S|(?:sudo )?chpasswd|[^\n|;]{0,200}?--(?:password-stdin|with-token))""",
        is_literal,
    ),
)

RULES = (*TOKENS, *IN_ADDRESSES, *IN_CODE, *PRIVATE_KEYS, *IN_COMMANDS)
