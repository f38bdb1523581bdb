"""The events that tenants can choose from, and noticing a choice or an `emit` that misses them."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from webhookd.config.model import Config, EventType
from webhookd.errors import FieldError
from webhookd.event import Event, Receipt, TenantId, check_tenant
from webhookd.filters import fits
from webhookd.instance import Instance
from webhookd.outbox.history import names

log = logging.getLogger("webhookd")

# What is left when a list is written as one text: separators, quotes, or an opening bracket.
_LIST_SYNTAX = re.compile(r"""[;,|"'`“”‘’]|^[\[({]""")  # noqa: RUF001
_MOST_LISTED = 5
_MOST_WARNINGS = 50  # Names that hold an id would otherwise fill the log, and the memory.


def offered(instance: Instance, tenant: TenantId) -> Mapping[str, EventType]:
    """The declared types. Without any, the names that were seen lately."""
    if declared := instance.config.settings.event_types:
        return declared
    owner = check_tenant(tenant)
    return dict.fromkeys(instance.database.read(lambda c: names.seen_lately(c, owner)), EventType())


def check(events: Iterable[str], declared: Collection[str], *, kept: Collection[str] = ()) -> None:
    """Raises FieldError. `kept` are those that the endpoint has already, whose type may since be gone."""
    for pattern in events:
        if pattern in kept:
            continue
        if declared and not _matches(pattern, declared):
            some = ", ".join(list(declared)[:_MOST_LISTED]) + ", ..." * (len(declared) > _MOST_LISTED)
            advice = _suggestion(pattern, declared) or f"; choose from {some}"
            raise FieldError("events", f'events has "{pattern}", which matches no event{advice}')
        if not declared and _LIST_SYNTAX.search(pattern):
            raise FieldError(
                "events",
                f'events has "{pattern}", which is not one name; give each name by itself,'
                " with no quotes, brackets or semicolons",
            )


def doubts(instance: Instance, tenant: TenantId, events: Iterable[str]) -> list[str]:
    """A warning for each of an endpoint's `events` that matches nothing that is offered."""
    known = offered(instance, tenant)
    verdict = "exists" if instance.config.settings.event_types else "has been seen lately"
    return [
        f'No event {"like" if "*" in pattern else "named"} "{pattern}" {verdict}'
        + (_suggestion(pattern, known) or ".")
        for pattern in events
        if known and not _matches(pattern, known)
    ]


def warn_of_slip(config: Config, event: Event, receipt: Receipt, warned: set[tuple[str, bool]]) -> None:
    """Log a likely mistake in an `emit`, once for each name. Raising would undo the caller's transaction."""
    declared, slip = config.settings.event_types, (event.name, event.tenant is None)
    if slip in warned or len(warned) >= _MOST_WARNINGS:
        return
    if event.tenant is not None:
        if declared and event.name not in declared:
            warned.add(slip)
            log.warning('emit: "%s" is not in event_types%s', event.name, _suggestion(event.name, declared))
    elif (event.name in declared or not config.endpoints) and any(
        skip.endpoint is None for skip in receipt.skipped
    ):
        warned.add(slip)
        log.warning('emit: "%s" has no tenant, so it went to no endpoint; pass a customer\'s id', event.name)


def _matches(pattern: str, known: Iterable[str]) -> bool:
    return any(fits(pattern, name) for name in known)


def _suggestion(pattern: str, known: Collection[str]) -> str:
    """A wildcard, or a name that is only the start of others, is compared with wildcards too."""
    families = {name[: part.end()] + "*" for name in known for part in re.finditer(r"[.:/_]", name)}
    candidates = [*known, *sorted(families)] if "*" in pattern or f"{pattern}.*" in families else known
    by_lower_case = {name.lower(): name for name in candidates}
    found = get_close_matches(pattern.lower(), by_lower_case, n=1)
    return f'; did you mean "{by_lower_case[found[0]]}"?' if found else ""
