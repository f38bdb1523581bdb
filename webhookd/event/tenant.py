"""A tenant's id, which the application chooses."""

import re
from uuid import UUID

from webhookd.errors import FieldError

TenantId = str | int | UUID

_LONGEST = 200
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_tenant(given: object) -> str:
    """The id as text. Nothing is trimmed, folded or replaced, since that could make it another tenant's."""
    if given is None:  # as from a user who belongs to no organisation
        raise FieldError("tenant", "tenant is None, which names no tenant; give a tenant's id")
    if isinstance(given, str):
        text = str.__str__(given)  # For the member of an enum this is its value, and `str()` its name.
    elif isinstance(given, UUID):
        text = str(given)
    elif isinstance(given, int) and not isinstance(given, bool) and abs(given) < 10**_LONGEST:
        text = str(int(given))
    else:
        raise FieldError(
            "tenant", f"tenant must be text, a whole number or a UUID, of at most {_LONGEST} characters"
        )
    if not text.strip() or len(text) > _LONGEST:
        raise FieldError("tenant", f"tenant must have 1 to {_LONGEST} characters, and not only spaces")
    if _NOT_TEXT.search(text):
        raise FieldError("tenant", "tenant holds a control character, or half of a character")
    return text
