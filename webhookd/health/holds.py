"""Why nothing goes to an endpoint for now: until a person acts, or until a time that a person chose."""

import shlex

import msgspec

from webhookd import policy
from webhookd.config import Endpoint
from webhookd.outbox.endpoints import EndpointState


class Wait(msgspec.Struct, frozen=True):
    reason: str
    until: float


def hold_reason(entry: Endpoint | None, state: EndpointState) -> str | None:
    """`entry` is None once the endpoint has left the config. A tenant may read the reason for its own."""
    paused = state.paused if state.paused_until is None else None
    if state.tenant is not None:
        return (entry.hold or paused) if entry else "the endpoint was deleted"
    quoted = shlex.quote(state.name)
    if entry is None:
        move = f"webhookd replay --endpoint {quoted} --state pending --to NAME"
        return f"the endpoint is no longer in the config; move its backlog with `{move}`"
    return entry.hold or (paused and f"{paused}; release it with `webhookd resume {quoted}`")


def planned_wait(entry: Endpoint, state: EndpointState, first_due: float | None, now: float) -> Wait | None:
    """A batch that is filling, a timed pause or quiet hours. Each ends by itself, so none is trouble."""
    wait = Wait("", now)
    if entry.batch and first_due and first_due > now and not state.health.failures:
        wait = Wait("waiting for the next batch", first_due)
    if state.paused and state.paused_until and state.paused_until > wait.until:
        wait = Wait("waiting for the end of a pause", state.paused_until)
    if quiet_ends := policy.quiet_until(entry, wait.until):
        wait = Wait("waiting for the end of quiet hours", quiet_ends)
    return wait if wait.reason else None
