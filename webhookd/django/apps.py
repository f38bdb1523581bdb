"""What happens as Django starts."""

import traceback
from contextlib import suppress
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.management import ManagementUtility
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.db.models.signals import pre_migrate

from webhookd.errors import ConfigError


class WebhookdConfig(AppConfig):  # type: ignore[misc]
    name = "webhookd.django"
    label = verbose_name = "webhookd"

    def ready(self) -> None:
        from webhookd.django import settings
        from webhookd.django.checks import check_settings, check_stored_endpoints

        checks.register(check_settings, "webhookd")
        checks.register(check_stored_endpoints, "webhookd", checks.Tags.database)
        pre_migrate.connect(_make_tables_without_migrations, sender=self)
        with suppress(ConfigError):  # The check reports it.
            _wait_for_the_worker(connections[settings.alias()])
        # A server such as gunicorn runs no checks. Commands run those they need, and `collectstatic` in an
        # image's build must not need the key.
        if not _in_a_command():
            settings.config(lazy_values=False)


def _wait_for_the_worker(connection: Any) -> None:
    """SQLite fails a transaction at once if it has read, and then finds that the worker is writing."""
    if connection.vendor == "sqlite":
        connection.settings_dict["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def _in_a_command() -> bool:
    return any(frame.f_code is ManagementUtility.execute.__code__ for frame, _ in traceback.walk_stack(None))


def _make_tables_without_migrations(using: str, **_: Any) -> None:
    """Tests may turn migrations off, as pytest-django's --no-migrations does."""
    from webhookd.django.database import make_tables

    if MigrationLoader.migrations_module("webhookd")[0] is None:
        make_tables(connections[using])
