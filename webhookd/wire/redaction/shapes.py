"""Secrets that can be told by their own shape, or by the URL or command that they stand in."""

import re

from webhookd.wire.redaction.names import is_literal
from webhookd.wire.redaction.rule import Rule, pattern

# A token begins a word, or follows an escape such as `\n` or `%3D`.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[0-9]m))"
_ARGUMENT = r"""(?:\\?'([^'\n]{1,256}?)\\?'|\\?"([^"\n]{1,256}?)\\?"|([^\s'"\\;|&`<>-][^\s'"\\;|&`<>]*+))"""
_SAME_COMMAND = r"[^\n;|&]{0,240}?"
_MIXED = re.compile(r"[0-9A-Z]")


def _token(hints: str, source: str) -> Rule:
    # Words joined by dashes can have a token's shape too, but no digits or capitals.
    return pattern(hints, _START + f"(?:{source})", lambda token: _MIXED.search(token, 4))


def _argument(hints: str, before: str) -> Rule:
    return pattern(hints, before + _ARGUMENT, is_literal)


TOKENS = (
    _token("sk-", r"sk-(?=[\w-]{0,60}?[A-Za-z0-9]{12})[\w-]{16,}+"),  # OpenAI, Anthropic, OpenRouter
    _token(
        "k_", r"[sr]k_(?:live|test)_\w{10,}+|g?sk_[A-Za-z0-9]{32,}+|whsk_[\w+/=-]{16,}+|tk_[a-z0-9]{29}\b"
    ),
    _token("whsec_", r"whsec_[\w+/=-]{12,}+"),
    _token("ghp_|gho_|ghu_|ghs_|ghr_|_pat_", r"gh[pousr]_[A-Za-z0-9]{20,}+|(?:github|dckr)_pat_[\w-]{20,}+"),
    _token("glpat-|glptt-|glrt-|gldt-|glsa_|glc_", r"(?:gl(?:pat|ptt|rt|dt)-|glsa_|glc_)[\w=-]{20,}+"),
    _token("xox|xapp-", r"(?:xox[a-z]|xapp)-[0-9][\w-]{9,}+"),  # Slack
    _token("akia|asia", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),  # AWS
    _token("aiza|ya29.|gocspx-", r"AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|GOCSPX-[\w-]{20,}+"),  # Google
    _token("hf_|npm_|r8_|_v1_", r"(?:hf|npm|r8|do[opr]_v1)_[A-Za-z0-9]{30,}+"),
    _token("xai-|pplx-|tvly-", r"(?:xai|pplx|tvly(?:-dev|-prod)?)-[A-Za-z0-9]{24,}+"),
    _token("pypi-|tskey-|hvs.", r"pypi-Ag[\w-]{30,}+|tskey-[\w-]{20,}+|hvs\.[\w-]{24,}+"),
    _token("sg.", r"SG\.[\w-]{16,32}+\.[\w-]{16,}+"),  # SendGrid
    _token("-key-1", r"AGE-SECRET-KEY-1[A-Z0-9]{40,}+"),
    # A JSON Web Token. The match takes in a look-alike too, so that nothing inside it is tried again.
    pattern(
        "eyj", _START + r"eyJ[\w-]*+(?:\.[\w-]*+)*+", lambda token: token.count(".") > 1 and len(token) > 30
    ),
    pattern(" aa", r"(?<![0-9])[0-9]{6,12}+:(AA[\w-]{30,}+)"),  # a Telegram bot's
    # To the end of the block or, where output was cut short, for as long as it looks like a key.
    pattern(
        "private key",
        r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:(?!-----)[\s\S]){16,}+-----END [A-Z0-9 ]{0,40}-----"
        r"|(?:(?:\s|\\+[nr]|[0-9]{1,6}\||[\w-]{1,20}: [^\n\\]{1,80}+){0,40}+[A-Za-z0-9+/=]{16,}+)++)",
    ),
)

IN_URLS = (
    pattern("@", r"""://[^\s:/?#"'<>\\]{0,128}+:([^\s/"'<>\\]{1,256})@(?=[\w\[$])""", is_literal),
    pattern("@", r"://([A-Za-z0-9_-]{20,256}+)@"),
    pattern("hooks.slack.", r"hooks\.slack\.com\\?/(?:services|workflows|triggers)\\?/((?:\w|\\?/){16,}+)"),
    pattern("discord", r"discord(?:app)?\.com/api/(?:v[0-9]{1,2}/)?webhooks/[0-9]{1,24}/([\w-]{16,}+)"),
    pattern("/bot", r"/bot[0-9]{5,12}:([\w-]{20,}+)"),
    pattern(
        "webhook.office.|hooks.zapier.", r"(?:office\.com/webhookb2|zapier\.com/hooks/catch)/([\w@/-]{8,}+)"
    ),
    pattern(
        "sig |signature |?key |&key |?code ",
        r"[?&](?:sig|(?:X-\w{3,4}-)?[Ss]ignature|key|code)=([\w%+/=.~-]{16,}+)",
    ),
)

IN_COMMANDS = (
    _argument("mysql|mariadb", rf"\b(?:mysql|mariadb)[a-z-]{{0,8}} (?:{_SAME_COMMAND} )??-p"),
    _argument("sshpass", r"\bsshpass +-p *"),
    _argument("login |mongo", rf"\b(?:login|mongo[a-z]{{0,7}}) (?:{_SAME_COMMAND} )??-p +"),
    _argument("redis-cli", rf"\bredis-cli (?:{_SAME_COMMAND} )??-a +"),
    _argument("sqlcmd|zip ", rf"\b(?:sqlcmd|zip|unzip) (?:{_SAME_COMMAND} )??-P *"),
    _argument("htpasswd", r"\bhtpasswd +-[A-Za-z]{0,5}b[A-Za-z]{0,5} +\S{1,200} +\S{1,64} +"),
    _argument(" pass ", r" -pass(?:in|out)? +pass:"),
    pattern(
        "curl",
        r"""\bcurl\b(?:[^\n;|]|(?<=\\)\n){0,400}? (?:-[a-zA-Z]{0,4}u|--user|--proxy-user)[ =]?\\?["']?"""
        r"""[^\s:"']{0,128}+:([^\s"'\\]++)""",
        is_literal,
    ),
    pattern(
        "sudo -s|chpasswd|-stdin",
        r"""\becho +["']?([^\s"'|]{1,256}+)["']? *\| *"""
        r"""(?:sudo -S|chpasswd|[^\n|;]{0,200}?--password-stdin)""",
        is_literal,
    ),
    pattern(
        "identified |password ",
        r"(?i)\b(?:identified (?:with \w{1,40} )?by|(?:with|encrypted|login) password) +'([^'\n]{1,256})'",
        is_literal,
    ),
)

IN_HEADERS = (
    pattern(
        "bearer ",
        r"\b(?i:bearer) +([\w.~+/=|:-]{12,}+)",
        lambda token: _MIXED.search(token) and is_literal(token),
    ),
    pattern(
        "authorization ",
        r"""(?i:authorization)\\*+["']?\]? ?[:=] ?\[?\\*+["']?"""
        r"""(?i:basic|bearer|token|bot|apikey|key|splunk) +([\w.~+/=|:-]{4,}+)""",
        is_literal,
    ),
    pattern("cookie ", r"""\b(?i:cookie): *+([\w.-]{1,64}+=[^\n"'\\]++)""", is_literal),
)

RULES = (*TOKENS, *IN_URLS, *IN_COMMANDS, *IN_HEADERS)

# Our own signatures, should a receiver echo the request: they are good for a replay while they are fresh.
SIGNATURES = (
    pattern("sha256", r"sha256(?:=|%3[Dd]|\\u003[Dd])([0-9a-f]{64})"),
    pattern("v2", r"(?i)signature[-_]?v2(?:[-_]?previous)?[^\n]{1,24}?([0-9a-f]{64})"),
    pattern("v1,|v1a,", r"\bv1a?,((?:[A-Za-z0-9+=]|\\?/){43,}+)"),
)
