"""Which of a config's values are worth masking. A wrong yes garbles every event that holds the word."""

import re

_SECRET_NAME = re.compile(r"(?i)token|secret|key|pass|pwd|auth|sig|credential|cookie|^code$")
_SECRET_WORD = re.compile(r"(?i)(?:^|[-_.])(?:token|secret|key)(?:$|[-_.])")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RUN = re.compile(r"[A-Za-z0-9]{10,}")


def names_a_secret(name: str) -> bool:
    """Whether a header, query parameter or variable of this name usually holds one."""
    return _SECRET_NAME.search(name) is not None


def is_ordinary(value: str) -> bool:
    """Whether honest text could hold this value by chance, as it could `postgres` or `8080`."""
    if value.isdigit():
        return len(value) < 10
    is_word = value.isalpha() and (value.islower() or value.istitle() or value.isupper())
    return len(value) < (12 if is_word else 6)


def looks_like_token(value: str) -> bool:
    if _UUID.search(value) or (len(value) >= 10 and _SECRET_WORD.search(value)):
        return True
    if len(value) >= 20 and " " not in value and _kinds(value) == 3:
        return True
    return any(
        len(run) >= 24 or (_kinds(run) > 1 and (len(run) >= 16 or not run.isalpha()))
        for run in _RUN.findall(value)
    )


def _kinds(text: str) -> int:
    return sum(any(map(kind, text)) for kind in (str.islower, str.isupper, str.isdigit))
