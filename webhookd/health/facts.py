"""Reading all that health is judged by, and why nothing may go to an endpoint for now."""

import os
import shlex
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from webhookd import policy, presence, spool
from webhookd.config import Config, Endpoint
from webhookd.config.model import Problem
from webhookd.errors import OutboxError
from webhookd.health.tenants import TenantFacts, tenant_facts
from webhookd.instance import Instance
from webhookd.outbox import Connection, capacity, endpoints, workers
from webhookd.outbox.endpoints import EndpointState
from webhookd.outbox.history import trouble
from webhookd.outbox.history.trouble import Backlog, Unsent
from webhookd.outbox.workers import WorkerInfo
from webhookd.spool import Summary

FOR_BATCH = "waiting for the next batch"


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
        wait = Wait(FOR_BATCH, first_due)
    if state.paused and state.paused_until and state.paused_until > wait.until:
        wait = Wait("waiting for the end of a pause", state.paused_until)
    if quiet_ends := policy.quiet_until(entry, wait.until):
        wait = Wait("waiting for the end of quiet hours", quiet_ends)
    return wait if wait.reason else None


RECENT = 3600.0  # seconds for which a loss is an error; after that it is a warning


class EndpointFacts(msgspec.Struct, frozen=True):
    entry: Endpoint | None  # None once it has left the config
    state: EndpointState
    now: float
    backlog: Backlog = Backlog()
    unsent: Unsent = Unsent()
    collecting: bool = True

    @property
    def hold(self) -> str | None:
        return hold_reason(self.entry, self.state)

    @property
    def held(self) -> int:
        return self.backlog.pending if self.hold else self.backlog.unreadable

    @property
    def wait(self) -> Wait | None:
        if self.entry is None or self.hold:
            return None
        return planned_wait(self.entry, self.state, self.backlog.first_due, self.now)


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    now: float
    config: Config
    problems: list[Problem]  # with the config, its keys and whatever else the instance checks
    endpoints: Mapping[str, EndpointFacts]  # those of the operator's that have a backlog or may be in trouble
    tenants: TenantFacts | None
    workers: list[WorkerInfo]
    used: int
    not_redacted: tuple[float, str] | None  # when an event was last refused for that, and why
    write_error: str | None  # why the outbox takes no writes
    storage_warnings: list[str]
    read_only_folder: Path | None
    free_bytes: int | None  # on the state folder's disk
    spool: Summary
    spool_now: float  # the time by the clock that dates the spool's files


def gather(instance: Instance) -> Facts:
    """It writes nothing. Raises OutboxError if the outbox cannot be read."""
    config, database = instance.config, instance.database
    folder, dead, problems = (
        spool.summary(config.spool_dir),
        presence.departed(config.state_dir),
        _problems(instance),
    )
    write_error, warnings = _write_error(instance), database.warnings()

    def read(connection: Connection) -> Facts:
        now, used = database.moment(connection).now, capacity.used(connection)
        stopped = capacity.pressure(connection, used, config.settings.max_size, now).stopped
        alive = [worker for worker in workers.alive(connection, now) if worker.id not in dead]
        return Facts(
            now=now,
            config=config,
            problems=problems,
            endpoints=_endpoints(connection, config, stopped, now),
            tenants=tenant_facts(connection, instance.intake.cipher, stopped, bool(alive)),
            workers=alive,
            used=used,
            not_redacted=trouble.last_not_redacted(connection),
            write_error=write_error,
            storage_warnings=warnings,
            read_only_folder=_read_only_folder(config),
            free_bytes=_free_bytes(config),
            spool=folder,
            spool_now=now - instance.clock.ahead,
        )

    return database.read(read)


def facts_of(instance: Instance, entries: Collection[Endpoint]) -> list[EndpointFacts]:
    """For tenants' endpoints, which `gather` leaves out."""
    by_name = {entry.name: entry for entry in entries}

    def read(connection: Connection) -> list[EndpointFacts]:
        now = instance.database.moment(connection).now
        unsent = trouble.unsent(connection, now - RECENT, by_name)
        joined = _join(connection, list(by_name), by_name, trouble.backlogs(connection, by_name), unsent, now)
        return [msgspec.structs.replace(each, collecting=not each.state.stopped) for each in joined]

    return instance.database.read(read)


def _endpoints(
    connection: Connection, config: Config, stopped: Mapping[str, str | None], now: float
) -> dict[str, EndpointFacts]:
    backlogs = trouble.backlogs(connection, endpoints.own_with_backlog(connection))
    unsent = trouble.unsent(connection, now - RECENT, {*config.endpoints, *endpoints.own(connection)})
    own_stopped = [name for name, tenant in stopped.items() if tenant is None]
    names = sorted({*backlogs, *unsent, *own_stopped, *trouble.failing_or_paused(connection)})
    return {
        each.state.name: msgspec.structs.replace(each, collecting=each.state.name not in stopped)
        for each in _join(connection, names, config.endpoints, backlogs, unsent, now)
    }


def _join(
    connection: Connection,
    names: list[str],
    entries: Mapping[str, Endpoint],
    backlogs: Mapping[str, Backlog],
    unsent: Mapping[str, Unsent],
    now: float,
) -> list[EndpointFacts]:
    states = endpoints.states(connection, names)
    return [
        EndpointFacts(
            entries.get(name),
            states.get(name) or EndpointState(name),
            now,
            backlogs.get(name, Backlog()),
            unsent.get(name, Unsent()),
        )
        for name in names
    ]


def _problems(instance: Instance) -> list[Problem]:
    config = instance.config
    found = [*config.problems, *(problem for check in instance.checks for problem in check(config))]
    if instance.config_error:
        found.append(Problem("error", f"the last good config is still in use: {instance.config_error}"))
    if problem := instance.intake.cipher.problem:
        found.append(Problem("error", problem))
    return found


def _write_error(instance: Instance) -> str | None:
    try:
        instance.database.probe()
    except OutboxError as error:
        return str(error)
    return None


def _read_only_folder(config: Config) -> Path | None:
    folders = filter(os.path.isdir, (config.state_dir, config.spool_dir))
    return next((folder for folder in folders if not os.access(folder, os.W_OK | os.X_OK)), None)


def _free_bytes(config: Config) -> int | None:
    with suppress(OSError):  # an instance whose database is elsewhere may have no state folder
        return shutil.disk_usage(config.state_dir).free
    return None
