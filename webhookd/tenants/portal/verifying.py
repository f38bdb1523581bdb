"""What the portal tells a tenant about checking the signatures that it is sent."""

from dataclasses import dataclass

from webhookd import signing
from webhookd.config.model import Tenants
from webhookd.config.signatures import OwnScheme

_SPELLED_OUT = {
    "standard": [],
    "github": [OwnScheme(signing.GITHUB, "{body}", "sha256={hex}")],
    "hermes": [OwnScheme(signing.V2, "{timestamp}.{body}", "{hex}")],
}


@dataclass(frozen=True)
class Verifying:
    standard: bool
    schemes: list[OwnScheme]  # the others
    time_header: str | None  # It holds the time that is signed, if the signature's own header may not.

    @classmethod
    def under(cls, settings: Tenants) -> "Verifying":
        chosen = settings.signature
        schemes = [each for one in chosen for each in (_SPELLED_OUT[one] if isinstance(one, str) else [one])]
        timed = [name for name, value in settings.headers.items() if "{timestamp}" in value]
        timed += [signing.TIMESTAMP] * ("hermes" in chosen)
        timed += [signing.STANDARD_TIMESTAMP] * ("standard" in chosen)
        return cls("standard" in chosen, schemes, next(iter(timed), None))

    @property
    def with_room_for_one(self) -> list[str]:
        """The headers that the old secret alone signs during an overlap."""
        return [each.header for each in self.schemes if not signing.has_room_for_several(each.value)]
