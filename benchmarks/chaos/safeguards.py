"""Ways to take one safeguard out of webhookd, in a run's own processes, to show that the run then fails."""

import uuid
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from benchmarks.chaos.events import TENANTS
from webhookd.intake import accept
from webhookd.intake.rules import States
from webhookd.outbox import Database, memos
from webhookd.outbox.queue import claim, order


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the real function first. This fails if webhookd no longer has that name."""
    real = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: wrapper(real, *arguments, **options))


def _lanes() -> None:
    """No delivery waits for another."""
    _wrap(order, "lane_of", lambda real, kind, session: real("none" if kind == "session" else kind, session))


def _leases() -> None:
    """A worker takes over the others' leases although they have not run out."""

    def end_stale_leases(real, changes, state, turn):
        for lease in state.leases:
            if lease.worker != turn.worker:
                lease.until = 0
        real(changes, state, turn)

    _wrap(claim, "_end_stale_leases", end_stale_leases)


def _take_over() -> None:
    """What a lost worker had claimed stays claimed."""

    def end_stale_leases(real, changes, state, turn):
        real(changes, state, replace(turn, take_over=False))

    _wrap(claim, "_end_stale_leases", end_stale_leases)


def _commit_memo() -> None:
    """A write that is tried again cannot see that its first try had committed."""
    _wrap(memos, "key", lambda real, kind, *rest: real(uuid.uuid4().hex if kind == "commit" else kind, *rest))


def _event_ids() -> None:
    """An event that is emitted again counts as a new one."""
    _wrap(accept, "_find_repeats", lambda *_: {})


def _tenants_keys() -> None:
    """The tenants and the operator share their event ids."""
    _wrap(memos, "prefix", lambda *_: "")


def _tenants_filter() -> None:
    """A tenant's events also go to the endpoints of a tenant whose id differs only in case."""

    def read_routes(real, connection, clock, owners, *rest):
        routes = real(connection, clock, {*owners, *TENANTS}, *rest)
        found = [endpoint for own in routes.of_tenants.values() for endpoint in own]
        routes.of_tenants = {each: [e for e in found if e.tenant.lower() == each.lower()] for each in owners}
        return routes

    _wrap(accept, "read_routes", read_routes)


def _rule_states() -> None:
    """What the rules know of a turn is not stored with the events."""
    _wrap(States, "save", lambda *_: None)


def _forks() -> None:
    """A child goes on using its parent's connections."""
    Database.before_fork = Database.after_fork = lambda _: None


REMOVALS = {
    "lanes": _lanes,
    "leases": _leases,
    "take-over": _take_over,
    "commit-memo": _commit_memo,
    "event-ids": _event_ids,
    "tenants-keys": _tenants_keys,
    "tenants-filter": _tenants_filter,
    "rule-states": _rule_states,
    "forks": _forks,
}
