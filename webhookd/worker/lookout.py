"""A look at the whole queue: which endpoints have work, and whether an alert's time has come."""

import time
from typing import NamedTuple

from webhookd import spool
from webhookd.instance import Instance
from webhookd.outbox import Connection, endpoints, prompts


class Survey(NamedTuple):
    """Its times are `time.monotonic`."""

    claim_at: dict[str, float]  # by endpoint
    timer_at: float | None
    spool_empty: bool


def survey(instance: Instance, drained_at: float) -> Survey:
    """`drained_at` is the latest time by which everything put in the spool has been accepted."""
    database = instance.database
    # Files go only after their commit, so with none here the read below misses nothing.
    began, spool_empty = time.monotonic(), not _spool_has_files(instance)

    def read(connection: Connection) -> tuple[float, dict[str, float], float | None]:
        skew = database.moment(connection).now - time.monotonic()
        return skew, endpoints.survey(connection), prompts.next_timer(connection)

    skew, due, timer = database.read(read)
    # An answer that is still in the spool must get the chance to cancel its alert.
    until = skew + (began if spool_empty else drained_at)
    if timer is not None and timer <= until:
        database.write(lambda connection: prompts.ring(connection, until))
        skew, due, timer = database.read(read)
    return Survey({name: at - skew for name, at in due.items()}, timer and timer - skew, spool_empty)


def _spool_has_files(instance: Instance) -> bool:
    try:
        return spool.has_waiting(instance.config.spool_dir)
    except OSError:
        return False  # the pickup reports a spool that cannot be read
