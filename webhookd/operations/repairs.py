"""Replay, cancel, dismiss, pause, resume and prune. Large changes go in small transactions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from webhookd.config import Endpoint
from webhookd.errors import DamagedError, MissingKeyError, UsageError
from webhookd.filters import late_skip_reason, loop_guard_reason
from webhookd.instance import Instance
from webhookd.operations.delivery import utc
from webhookd.operations.endpoints import find_endpoint
from webhookd.operations.log import STATES, Filter, State, full_id
from webhookd.outbox import Connection, endpoints
from webhookd.outbox.history import details, retention, search, trouble
from webhookd.outbox.queue import repairs

_LONGEST_PAUSE = 365 * 86400.0
_UNSENT: tuple[State, ...] = ("failed", "expired")


class Selection(msgspec.Struct, frozen=True):
    """The deliveries that a repair will touch. It is made first, so that a person can confirm its size."""

    seqs: list[int]
    states: tuple[State, ...] = STATES  # one that has left these by the time of the repair is passed over
    tenant: str | None = None  # whose log it was made from
    refused: int = 0  # how many more matched, and were left out since their endpoint would not take them
    why: str = ""  # of one of those

    def __len__(self) -> int:
        return len(self.seqs)

    def batches(self) -> Iterator[list[int]]:
        return (self.seqs[at : at + retention.BATCH] for at in range(0, len(self.seqs), retention.BATCH))


class Cancelled(msgspec.Struct, frozen=True):
    cancelled: int
    being_sent: int  # each of these is cancelled when its attempt ends, unless that delivers it


def to_replay(instance: Instance, wanted: Filter, *, to: str | None = None) -> Selection:
    return without_refused(instance, replayable(instance, wanted, to), to)


def without_refused(instance: Instance, selection: Selection, to: str | None) -> Selection:
    """Leave out what the entry's filters would cancel on its way. Raises UsageError if that is all of it."""
    if to is None and selection.states == ("pending",):
        return selection  # They meet those filters whether or not they are hurried.
    entries, gateways = instance.config.endpoints, instance.database.read(endpoints.gateways)
    refused: dict[int, str] = {}
    for name, entry in entries.items():
        gateway = name in gateways
        if to in (None, name) and (entry.when or entry.unless or loop_guard_reason(entry, gateway=gateway)):
            for seqs in selection.batches():
                refused |= _refusals(instance, seqs, entry, gateway, moving=to is not None)
    if not refused:
        return selection
    why, seqs = next(iter(refused.values())), [seq for seq in selection.seqs if seq not in refused]
    if not seqs:
        raise UsageError(f"nothing was replayed, since {why}")
    return replace(selection, seqs=seqs, refused=len(refused), why=why)


def _refusals(
    instance: Instance, seqs: list[int], entry: Endpoint, gateway: bool, moving: bool
) -> dict[int, str]:
    intake, found = instance.intake, {}
    messages = instance.database.read(lambda c: details.messages_of(c, seqs, None if moving else entry.name))
    for seq, message in messages.items():
        try:
            message.payload = intake.cipher.open(message.payload)
        except (MissingKeyError, DamagedError):
            continue  # A worker may have the key, and judges it then.
        if reason := late_skip_reason(entry, message, gateway=gateway, matcher=False):
            found[seq] = f'endpoint "{entry.name}" would refuse such an event: {intake.redactor.text(reason)}'
    return found


def replayable(instance: Instance, wanted: Filter, to: str | None) -> Selection:
    """With no ids and no state: what failed or expired and was not dismissed; or, with `to`, the backlog.

    One that was replayed under a new id already is taken only by its id.
    """
    wanted = replace(wanted, not_copied=wanted.not_copied or not wanted.ids)
    if not (wanted.ids or wanted.state):
        wanted = replace(wanted, state="pending") if to else replace(wanted, state=_UNSENT, unsent=True)
    if to is None:
        selection = _select(instance, replace(wanted, not_deleted=True))
        if wanted.ids and len(selection) < len(_select(instance, wanted)):
            raise UsageError("a delivery cannot be replayed to an endpoint that was deleted")
        return selection
    owner = find_endpoint(instance, to, wanted.tenant).tenant
    if wanted.ids or wanted.endpoint:
        selection = _select(instance, wanted)
        _check_move(instance, selection, to)
        return selection
    return _select(instance, replace(wanted, tenant=owner, of_tenants=owner is not None))


def to_cancel(instance: Instance, wanted: Filter) -> Selection:
    return _select(instance, _only(wanted, "cancelled", "pending"))


def to_dismiss(instance: Instance, wanted: Filter) -> Selection:
    return _select(instance, replace(_only(wanted, "dismissed", *_UNSENT), unsent=True))


def ids_of(instance: Instance, seqs: Sequence[int]) -> dict[int, str]:
    return instance.database.read(lambda connection: details.ids_of(connection, seqs))


def replay(
    instance: Instance, selection: Selection, *, to: str | None = None, new_id: bool = False
) -> list[str]:
    """Returns the ids under which they will go. Those being sent at this moment are left out."""
    database, intake = instance.database, instance.intake
    if to is not None:
        _check_move(instance, selection, to)

    def some(seqs: list[int], connection: Connection) -> list[str]:
        moment = database.moment(connection)
        seqs = [
            seq for seq, state in details.states_of(connection, seqs).items() if state in selection.states
        ]
        entries = intake.endpoints(connection, [to] if to else details.endpoints_of(connection, seqs))
        ids = repairs.replay(connection, seqs, entries, moment, to=to, new_id=new_id)
        trouble.dismiss(connection, seqs)  # those that went as copies stay failed in the log
        return ids

    ids = [id for seqs in selection.batches() for id in database.write(partial(some, seqs))]
    instance.wake_workers()
    return ids


def cancel(instance: Instance, selection: Selection) -> Cancelled:
    database = instance.database

    def some(seqs: list[int], connection: Connection) -> Counter[str]:
        count = repairs.cancel(connection, seqs, database.moment(connection))
        being_sent = list(details.states_of(connection, seqs).values()).count("pending")
        return Counter(cancelled=count - being_sent, being_sent=being_sent)

    counts: Counter[str] = Counter()
    # Newest first, or each batch would free the next for a worker to send.
    for seqs in reversed(list(selection.batches())):
        counts += database.write(partial(some, seqs))
    instance.wake_workers()
    return Cancelled(counts["cancelled"], counts["being_sent"])


def dismiss(instance: Instance, selection: Selection) -> int:
    """They stay in the log as they are, and stop counting against health."""
    return sum(instance.database.write(partial(trouble.dismiss, seqs=seqs)) for seqs in selection.batches())


def pause(
    instance: Instance,
    name: str,
    seconds: float | None = None,
    tenant: str | None = None,
    *,
    unless_paused: bool = False,
) -> bool:
    """For that long, or until it is resumed. False if `unless_paused` left an earlier pause as it was."""
    owner = find_endpoint(instance, name, tenant).tenant
    if seconds is not None and not 0 < seconds <= _LONGEST_PAUSE:
        raise UsageError(
            "a timed pause lasts more than 0s and at most 365d; without a time it lasts until `resume`"
        )

    def write(connection: Connection) -> bool:
        now = instance.database.moment(connection).now
        if unless_paused and endpoints.lock(connection, {name: owner})[name].is_paused(now):
            return False
        repairs.pause(connection, name, owner, None if seconds is None else now + seconds, now)
        return True

    done = instance.database.write(write)
    instance.wake_workers()
    return done


def resume(instance: Instance, name: str, tenant: str | None = None, *, seen: str | None = None) -> bool:
    """An endpoint that left the config while paused can be resumed too, which clears the warning of that.

    `seen` is the `pause_mark` of the pause to end. If it has been paused anew since, this returns False.
    """
    if tenant is not None or name not in instance.database.read(trouble.failing_or_paused):
        find_endpoint(instance, name, tenant)

    def write(connection: Connection) -> bool:
        moment, state = (
            instance.database.moment(connection),
            endpoints.lock_known(connection, [name]).get(name),
        )
        if state and state.is_paused(moment.now) and seen not in (None, pause_mark(utc(state.paused_at))):
            return False
        repairs.resume(connection, name, moment)
        return True

    done = instance.database.write(write, brief=False)
    instance.wake_workers()
    return done


def pause_mark(paused_at: datetime | None) -> str:
    """What a form says of the pause that its page showed. Earlier releases noted no time."""
    return paused_at.isoformat() if paused_at else "earlier"


def count_prunable(instance: Instance) -> int:
    before = retention.cutoffs(instance.config.settings.retention, instance.clock.now())
    return instance.database.read(lambda connection: retention.count_prunable(connection, before))


def prune(instance: Instance, progress: Callable[[int], object] = lambda _: None) -> int:
    """Delete what is past its retention, and give the space back. `progress` gets the running count."""
    before = retention.cutoffs(instance.config.settings.retention, instance.clock.now())
    total = 0
    while count := instance.database.write(lambda c: retention.prune(c, retention.prunable(c, before))):
        total += count
        progress(total)
    while instance.database.shrink():
        pass
    return total


def _check_move(instance: Instance, selection: Selection, to: str) -> None:
    """A delivery never changes its tenant, so this holds for the transactions that follow too."""
    owner = find_endpoint(instance, to, selection.tenant).tenant
    if instance.database.read(lambda connection: details.tenants_of(connection, selection.seqs)) - {owner}:
        whose = f'tenant "{owner}"' if owner else "no tenant"
        raise UsageError(f'endpoint "{to}" belongs to {whose}, and cannot be sent the events of anyone else')


def _only(wanted: Filter, done: str, *states: State) -> Filter:
    if others := [state for state in _states(wanted) if wanted.state and state not in states]:
        raise UsageError(f"only {' or '.join(states)} deliveries can be {done}, not {others[0]} ones")
    return replace(wanted, state=wanted.state or states)


def _states(wanted: Filter) -> tuple[State, ...]:
    return (wanted.state,) if isinstance(wanted.state, str) else wanted.state or STATES


def _select(instance: Instance, wanted: Filter) -> Selection:
    wanted = replace(wanted, ids=tuple(full_id(instance, id, wanted.tenant) for id in wanted.ids))
    seqs = instance.database.read(lambda connection: search.matching(connection, wanted))
    return Selection(seqs, _states(wanted), wanted.tenant)
