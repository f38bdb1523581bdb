"""`WEBHOOKD` in Django's settings: the arguments of `Outbox`, with an alias as the `database`."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.utils.functional import Promise

from webhookd.api import given_config
from webhookd.config.given import GivenConfig
from webhookd.errors import ConfigError
from webhookd.outbox.database.addresses import address_of

IN_MEMORY = ":memory:"


class SettingsError(ConfigError, ImproperlyConfigured):  # type: ignore[misc]
    """Both webhookd and Django know it for a wrong set-up."""


def given() -> Mapping[str, Any]:
    if not apps.is_installed("webhookd.django"):
        raise SettingsError('add "webhookd.django" to INSTALLED_APPS')
    values = getattr(settings, "WEBHOOKD", {})
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise SettingsError('WEBHOOKD must be a dict, such as {"encryption_key": os.environ["WEBHOOKD_KEY"]}')
    return values


def alias() -> str:
    """Of the database that holds the outbox. Unless the settings name one, the routers choose."""
    from webhookd.django.models import Outbox

    named = given().get("database")
    chosen = router.db_for_write(Outbox) if named is None else named
    if not isinstance(chosen, str) or chosen not in connections:
        # The value is not quoted, since it may be a URL with a password.
        who = (
            'DATABASE_ROUTERS must give the app "webhookd"'
            if named is None
            else 'WEBHOOKD["database"] must be'
        )
        raise SettingsError(f"{who} an alias in DATABASES: {', '.join(connections)}")
    return chosen


def is_supported(connection: Any) -> bool:
    return connection.vendor in ("sqlite", "postgresql")


def migrates_on(other: str) -> bool:
    """Whether `migrate` makes the tables there. A pooler and a direct way are two aliases of one database."""
    wanted = given().get("database") is None or _is_same_database(other, alias())
    return wanted and is_supported(connections[other]) and router.allow_migrate(other, "webhookd")


def arguments() -> dict[str, Any]:
    """Those of `Outbox`, but for `database`."""
    values = {name: value for name, value in given().items() if name != "database"}
    if values.get("migrate"):
        raise SettingsError('WEBHOOKD["migrate"] cannot be turned on: `manage.py migrate` makes the tables')
    return values | {"migrate": False}


def config(*, lazy_values: bool = True) -> GivenConfig:
    """Check the whole set-up, without touching the database.

    A lazy value such as `reverse_lazy(...)` loads the URLs, so it is left out while apps are still starting.
    """
    address, values = _address(), arguments()
    try:
        checked = given_config(address, **(values if lazy_values else _without_lazy(values)))
    except (ConfigError, TypeError) as error:
        raise SettingsError(f"WEBHOOKD: {error}") from None
    if not hasattr(settings, "WEBHOOKD"):
        raise SettingsError('the settings have no WEBHOOKD; add WEBHOOKD = {"encryption_key": ...}')
    if not values.get("encryption_key") and not values.get("encryption_key_env"):
        raise SettingsError(
            'WEBHOOKD["encryption_key"] is not set; make a key with `webhookd secret`, and keep it safe, '
            "since customers' endpoints cannot be read without it"
        )
    return checked


def _address() -> str:
    ours = alias()
    connection = connections[ours]
    if not is_supported(connection):
        raise SettingsError(
            f'webhookd needs SQLite or PostgreSQL, and DATABASES["{ours}"] has the engine '
            f'{connection.settings_dict["ENGINE"]}; name another alias as WEBHOOKD["database"]'
        )
    if connection.vendor == "postgresql" and not find_spec("psycopg"):  # Django also runs on psycopg2.
        raise SettingsError('PostgreSQL needs psycopg 3: install webhookd with its "postgres" extra')
    if not any(_is_same_database(each, ours) and migrates_on(each) for each in connections):
        raise SettingsError(
            f'the outbox is in DATABASES["{ours}"], where the routers do not let the app "webhookd" migrate'
        )
    address = address_of(connection)
    return "in memory" if address == IN_MEMORY else address  # Only Django's connection is used to reach it.


def _is_same_database(one: str, other: str) -> bool:
    return bool(connections[one].settings_dict["NAME"] == connections[other].settings_dict["NAME"])


def _without_lazy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_lazy(item) for key, item in value.items() if not isinstance(item, Promise)}
    return value
