"""Django's system checks."""

from collections.abc import Collection
from typing import Any

from django.conf import settings as django_settings
from django.core import checks
from django.db import DatabaseError, connections

from webhookd.django import settings
from webhookd.django.api import outbox
from webhookd.errors import ConfigError, WebhookdError
from webhookd.outbox.database.addresses import address_of
from webhookd.tenants.keys import key_problem


def check_settings(**_: Any) -> list[Any]:
    try:
        keys = outbox._real.config.settings.encryption_keys
    except ConfigError as error:
        return [checks.Error(str(error), id="webhookd.E001")]
    found = []
    connection = connections[settings.alias()]
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
    on_file = connection.vendor == "sqlite" and address_of(connection) != settings.IN_MEMORY
    if on_file and mode.upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        found.append(
            checks.Warning(
                'while webhookd\'s worker writes, your transactions can fail with "database is locked"',
                hint=f'Give DATABASES["{connection.alias}"] the OPTIONS {{"transaction_mode": "IMMEDIATE"}}.',
                id="webhookd.W001",
            )
        )
    if keys[0] == django_settings._wrapped.SECRET_KEY:  # Read directly, an empty one raises no error.
        found.append(
            checks.Warning(
                "webhookd's key is SECRET_KEY, so changing that would make customers' endpoints unreadable",
                hint='Make a key with `webhookd secret`, set WEBHOOKD["encryption_key"] to "NEW,OLD", '
                "and run `manage.py webhookd db rekey`.",
                id="webhookd.W002",
            )
        )
    return found


def check_stored_endpoints(databases: Collection[str] | None = None, **_: Any) -> list[Any]:
    """`migrate` runs this, so a deploy with the wrong key is told so."""
    try:
        problem = key_problem(outbox._instance) if databases and settings.alias() in databases else None
    except (WebhookdError, DatabaseError):  # The tables are yet to be made, or another check says why.
        return []
    return [checks.Warning(problem, id="webhookd.W003")] if problem else []
