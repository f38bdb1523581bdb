"""The many tenants of a chaos run. Each has one endpoint and a few events, and a tenth of them are ill."""

from dataclasses import dataclass

from webhookd.event import Event, to_event

CROWD = "crowd"  # the receiver of all their endpoints
CLOSED = "closed"  # and the one that takes no connections at first

_EACH = 4  # events for a tenant: two in a row, and two more once all the others have had theirs
_NAME = "chaos_crowd"


@dataclass(frozen=True)
class Crowd:
    """Its events have negative numbers, which no other event has: -1 is the first."""

    size: int

    @property
    def events(self) -> int:
        return _EACH * self.size

    def tenants(self) -> list[str]:
        return [f"tenant-{place}" for place in range(self.size)]

    def tenant_of(self, number: int) -> str:
        return f"tenant-{(-number - 1) // 2 % self.size}"

    def event(self, number: int) -> Event:
        fields = {"hook_event_name": _NAME, "session_id": "s", "event_id": str(number)}
        event = to_event(fields | {"extra": {"number": number, "session": "s"}}, via="api")
        event.tenant = self.tenant_of(number)
        return event

    def is_intact(self, number: int, name: str, tenant: str) -> bool:
        return (name, tenant) == (_NAME, self.tenant_of(number))

    def lanes(self, count: int) -> dict[int, str | None]:
        """The first `count` events, each with the line it keeps."""
        return {number: self.tenant_of(number) for number in range(-1, -count - 1, -1)}


def hangs(tenant: str) -> bool:
    return int(tenant.removeprefix("tenant-")) % 20 == 5


def refuses(tenant: str) -> bool:
    return int(tenant.removeprefix("tenant-")) % 20 == 15
