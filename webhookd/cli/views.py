"""How deliveries, attempts and requests look, in whichever command shows them."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import TYPE_CHECKING

from webhookd.cli.output import NOTE, Span, Table, quote, relative, styled

if TYPE_CHECKING:
    from webhookd.operations.delivery import Attempt, ShownRequest
    from webhookd.operations.log import Delivery, Skipped

SHORT_ID = 8
_MOST_PATHS = 20
_FOLDED = ("tenant", "endpoint", "event", "session")


def delivery_table(with_tenant: bool) -> Table:
    headers = ("id", "time", *["tenant"] * with_tenant, "endpoint", "event", "state", "tries", "http", NOTE)
    return Table(*headers, fold=_FOLDED)


def skip_table(with_tenant: bool) -> Table:
    return Table("time", *["tenant"] * with_tenant, "event", "session", "endpoint", NOTE, fold=_FOLDED)


def log_rows(rows: Iterable["Delivery | Skipped"], with_tenant: bool) -> Iterator[list[Span]]:
    """For whichever of those two tables they belong in."""
    from webhookd.operations.log import Skipped

    for row in rows:
        tenant = [row.tenant or ""] * with_tenant
        if isinstance(row, Skipped):
            yield [
                brief_time(row.skipped_at),
                *tenant,
                f"{row.event} {row.event_id}" if row.event_id else row.event,
                row.session_id,
                row.endpoint or "",
                row.reason,
            ]
        else:
            which: list[Span] = [
                (row.id[:SHORT_ID], "dim"),
                brief_time(row.created_at),
                *tenant,
                row.endpoint,
            ]
            yield [
                *which,
                row.event,
                state_of(row),
                str(row.attempts),
                str(row.last_status or ""),
                note_on(row),
            ]


def print_deliveries(deliveries: Iterable["Delivery"]) -> None:
    rows = list(deliveries)
    with_tenant = any(row.tenant for row in rows)
    delivery_table(with_tenant).print(log_rows(rows, with_tenant))


def state_of(delivery: "Delivery") -> Span:
    return styled("held" if delivery.held else delivery.state)


def note_on(delivery: "Delivery") -> str:
    if delivery.held:
        return delivery.held
    due = relative(delivery.next_attempt_at)
    upcoming = f"next try {due}" if due.startswith("in") else None
    dealt_with = "replayed under a new id" if delivery.replayed else "dismissed" * delivery.dismissed
    return "; ".join(dict.fromkeys(filter(None, (delivery.detail, delivery.waiting, upcoming, dealt_with))))


def brief_time(moment: datetime) -> str:
    moment = moment.astimezone()
    return f"{moment:%H:%M:%S}" if moment.date() == date.today() else f"{moment:%b %d %H:%M}"


def print_attempts(attempts: Iterable["Attempt"]) -> None:
    Table("attempt", "time", "took", NOTE).print(
        [str(each.number), brief_time(each.started_at), took(each), verdict(each)] for each in attempts
    )


def took(attempt: "Attempt") -> str:
    if attempt.duration is None:
        return ""
    return f"{attempt.duration * 1000:.0f} ms" if attempt.duration < 1 else f"{attempt.duration:.1f} s"


def verdict(attempt: "Attempt") -> Span:
    delivered, detail = attempt.result == "delivered", attempt.detail or ""
    status = f"HTTP {attempt.status}" if attempt.status and str(attempt.status) not in detail else ""
    words = ", ".join(filter(None, ("delivered" if delivered else "", status, detail)))
    return words or attempt.result, "green" if delivered else "red"


def print_request(request: "ShownRequest") -> None:
    headers = "".join(f"{name}: {value}\n" for name, value in request.headers.items())
    quote(f"{request.method} {request.url}\n{headers}\n{request.body}")


def masked(paths: list[str]) -> str:
    more = len(paths) - _MOST_PATHS
    return ", ".join(paths[:_MOST_PATHS]) + (f", and {more:,} more that --json lists" if more > 0 else "")
