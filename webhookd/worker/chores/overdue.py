"""The sweep that ends what has waited too long, and disables tenants' endpoints that only fail."""

from collections.abc import Iterator
from functools import partial

from webhookd.config import Endpoint
from webhookd.instance import Instance
from webhookd.outbox import Connection, endpoints, tenants, workers
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.queue import overdue
from webhookd.outbox.queue.leases import Notice
from webhookd.outbox.queue.record import reason_to_disable
from webhookd.policy import Moment
from webhookd.tenants.stored import DISABLED_BY_HAND
from webhookd.worker.chores import announce

_PART = 500  # of tenants' endpoints, in one step


def end_overdue(instance: Instance, worker: int) -> Iterator[list[Notice]]:
    """Each step is one small transaction. It blocks."""
    found = instance.database.read(partial(_find_own, instance, worker))
    while True:
        yield from found.act()
        if found.is_last:
            return
        found = instance.database.read(partial(_find_tenants, instance, found.last_id))


class _Found:
    """What is to be done about some endpoints."""

    def __init__(self, instance: Instance, connection: Connection) -> None:
        self.moment: Moment = instance.database.moment(connection)
        self.keep = instance.config.settings.retention.failed
        self.to_end: list[overdue.Overdue] = []
        self.last_id = ""
        self.is_last = False
        self._instance, self._database = instance, instance.database
        self._newly_held: list[EndpointState] = []
        self._to_disable: list[Endpoint] = []

    def look_at(self, connection: Connection, endpoint: Endpoint | None, state: EndpointState) -> None:
        if not state.held_since and overdue.is_held(endpoint, state):
            self._newly_held.append(state)
        tests = overdue.find(connection, endpoint, state, self.keep, self.moment)
        self.to_end += tests
        if endpoint and endpoint.tenant and any(test.state == "failed" for test in tests):
            self._to_disable.append(endpoint)

    def act(self) -> Iterator[list[Notice]]:
        database = self._database
        if held := self._newly_held:
            database.write(lambda c: overdue.note_held(c, held, database.moment(c).now), brief=False)
        for endpoint in self._to_disable:
            yield database.write(partial(self._disable, endpoint))
        for each in self.to_end:
            while notices := database.write(partial(self._end, each)):
                yield notices
        yield []

    def _disable(self, endpoint: Endpoint, connection: Connection) -> list[Notice]:
        state = endpoints.lock_known(connection, [endpoint.name]).get(endpoint.name)
        if state is None or (reason := reason_to_disable(endpoint, state, self.moment)) is None:
            return []
        tenants.disable(connection, state, reason)
        endpoints.save(connection, [state], self.moment.now)
        return self._announce(connection, [Notice("disabled", state.name, state.tenant, reason)])

    def _end(self, found: overdue.Overdue, connection: Connection) -> list[Notice]:
        notice = found.end_some(connection, self._database.moment(connection))
        return self._announce(connection, [notice] if notice else [])

    def _announce(self, connection: Connection, notices: list[Notice]) -> list[Notice]:
        announce.notices(connection, self._instance.intake, notices, self._database.moment(connection))
        return notices


def _find_own(instance: Instance, worker: int, connection: Connection) -> _Found:
    found, names = _Found(instance, connection), endpoints.own_with_backlog(connection)
    found.to_end += overdue.keyless(connection, found.keep, found.moment.now)
    others = {each.id for each in workers.alive(connection, found.moment.now)} - {worker}
    for name, state in endpoints.states(connection, names).items():
        entry = instance.config.endpoints.get(name)
        # A worker whose config is not the one in force leaves the endpoint to those that have it.
        if (entry and not state.outdates(entry)) or others.isdisjoint(state.followers):
            found.look_at(connection, entry, state)
    return found


def _find_tenants(instance: Instance, after: str, connection: Connection) -> _Found:
    found = _Found(instance, connection)
    states = endpoints.tenants_with_backlog(connection, after, _PART)
    stored = tenants.by_id(connection, [state.name for state in states])
    for state in states:
        if (each := stored.get(state.name)) is None:
            found.to_end.append(overdue.all_of(state.name, "cancelled", "the endpoint was deleted"))
        elif each.disabled in (None, DISABLED_BY_HAND):
            found.look_at(connection, each.for_queueing(), state)
        else:
            reason = f"the endpoint was disabled, as {each.disabled}"
            found.to_end.append(overdue.all_of(state.name, "failed", reason))
        found.last_id = state.name
    found.is_last = len(states) < _PART
    return found
