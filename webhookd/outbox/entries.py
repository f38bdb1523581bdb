"""Which form of a config's entry is in force, when processes with different configs share an outbox.

The newest form is, for as long as a worker that has it is alive. Other workers leave the endpoint alone.
The settings that shape tenants' requests count as one entry, which stands for all tenants' endpoints.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence

import msgspec
from sqlalchemy import Connection

from webhookd.config.model import Endpoint, Tenants
from webhookd.outbox import endpoints, memos
from webhookd.outbox.endpoints import PAUSED_BY_HAND, EndpointState, Version
from webhookd.outbox.queue import order
from webhookd.policy import Health, Moment

_VERSIONS_KEPT = 8


class Written(msgspec.Struct, frozen=True):
    """When a config was written, as far as its own process can tell."""

    modified_at: float = 0.0  # its file's time
    age: float = 0.0  # seconds since the file came to be as it is


def adopt(
    connection: Connection,
    entries: Mapping[str, Endpoint],
    written: Written,
    worker: int,
    alive: Collection[int],
    moment: Moment,
) -> tuple[set[str], bool]:
    """Put a worker's entries in force, unless others are to be preferred, and return the names of those.

    It waits for no lock, and so also returns whether it got to all of them.
    """
    known = endpoints.own(connection)
    unsettled = {
        name: None
        for name, entry in entries.items()
        if name not in known
        or known[name].outdates(entry)
        or worker not in known[name].followers
        or _version(known[name].versions, entry.fingerprint, written, moment) not in known[name].versions
    }
    unsettled |= {name: None for name in known.keys() - entries.keys() if worker in known[name].followers}
    endpoints.create(connection, unsettled)
    locked, yielded = endpoints.lock_free(connection, unsettled), set()
    for name, state in locked.items():
        others = [each for each in state.followers if each in alive and each != worker]
        if (entry := entries.get(name)) is None:
            state.followers = others
            continue
        # An entry that cannot be used, as when one process lacks a variable, must not stop other workers.
        version = _version(state.versions, entry.fingerprint, written, moment)
        followers = [] if entry.hold else [worker]
        is_newest = not state.versions or version.since > state.versions[-1].since
        earlier = [each for each in state.versions if each != version]
        if not state.outdates(entry):
            # Its file may have been edited and put back, with events accepted under the other form between.
            state.followers, in_force = others + followers, is_newest
        elif in_force := not others or bool(is_newest and followers):
            state.followers = followers
            put_in_force(connection, state, entry, moment)
        else:
            state.followers = others  # Or two that had the entry in force would each wait for the other.
            yielded.add(name)
        if in_force:
            state.versions = [*earlier, version]
        elif version not in state.versions:
            state.versions.insert(-1, version)
        del state.versions[:-_VERSIONS_KEPT]
    for state in locked.values():
        if state.backlog:
            state.look_again()
    endpoints.save(connection, locked.values(), moment.now)
    return yielded, len(locked) == len(unsettled)


def put_in_force(connection: Connection, state: EndpointState, entry: Endpoint, moment: Moment) -> None:
    """What went wrong under the entry's last form is forgiven. The caller holds the lock, and saves."""
    if state.fingerprint is not None:
        state.gateway, state.streak, state.pace = False, None, None
        state.next_start = state.rest_until = 0.0
        if state.paused != PAUSED_BY_HAND:
            state.paused = None
        if not (state.paused or entry.hold):
            state.held_since = None
        start_afresh(connection, state, moment)
    ordering = f"{entry.order}, batches of {entry.batch.max}" if entry.batch else entry.order
    if ordering != state.ordering and entry.tenant is None and order.has_rows(connection, state.name):
        state.reorder_after = 0
    state.fingerprint, state.ordering = entry.fingerprint, ordering


def start_afresh(connection: Connection, state: EndpointState, moment: Moment) -> None:
    """Close the breaker and make the backlog due. Time spent held must not count toward giving up."""
    state.health = Health(untried=state.health.untried or state.health.failures > 0)
    if state.last_error:
        order.retry_now(connection, state.name, after=0)
        state.excused_at, state.afresh_awake = moment.now, moment.awake
    if state.backlog:
        state.look_again()


class _TenantsForms(msgspec.Struct):
    in_force: str = ""
    versions: list[Version] = []  # the newest last
    workers: dict[int, Version] = {}


TENANTS_FORMS = memos.key("forms", "tenants")
_FOR_GOOD = 100 * 365 * 86400.0


def tenants_fingerprint(tenants: Tenants) -> str:
    """As in an entry's, twelve bits notice a new value in a header, but cannot confirm a guess at one."""
    parts = (tenants.body, tenants.signature, sorted(tenants.headers)), sorted(tenants.headers.items())
    public, values = (hashlib.sha256(ascii(part).encode()).hexdigest() for part in parts)
    return public[:12] + values[:3]


def adopt_for_tenants(
    connection: Connection,
    fingerprint: str,
    written: Written,
    worker: int,
    alive: Collection[int],
    moment: Moment,
) -> None:
    """Note this worker's form, and put in force the newest that a living worker has."""

    def changed() -> _TenantsForms | None:
        old = _tenants_forms(connection)
        own = _version(old.versions, fingerprint, written, moment)
        workers = {id: version for id, version in old.workers.items() if id in alive} | {worker: own}
        versions = old.versions if own in old.versions else [*old.versions[1 - _VERSIONS_KEPT :], own]
        newest = max(workers.values(), key=lambda version: version.since)
        new = _TenantsForms(newest.fingerprint, sorted(versions, key=lambda version: version.since), workers)
        return None if new == old else new

    if changed():
        memos.claim(connection, {TENANTS_FORMS: "{}"}, moment.now, _FOR_GOOD)  # This locks the row.
        if new := changed():
            text = msgspec.json.encode(new).decode()
            memos.remember(connection, {TENANTS_FORMS: text}, moment.now, _FOR_GOOD)


def is_in_force_for_tenants(connection: Connection, fingerprint: str) -> bool:
    return _tenants_forms(connection).in_force in ("", fingerprint)


def _tenants_forms(connection: Connection) -> _TenantsForms:
    text = memos.recall(connection, [TENANTS_FORMS], 0).get(TENANTS_FORMS, "{}")
    return msgspec.json.decode(text, type=_TenantsForms)


def _version(versions: Sequence[Version], fingerprint: str, written: Written, moment: Moment) -> Version:
    """A form that was seen before keeps its time, so that restarting an old process does not renew it."""
    same = fingerprint, written.modified_at
    known = (each for each in versions if (each.fingerprint, each.modified_at) == same)
    since = moment.now - written.age
    if versions and versions[-1].modified_at == written.modified_at:
        since = moment.now  # The file is the same, so it is this process's environment that is new.
    return next(known, Version(*same, since))
