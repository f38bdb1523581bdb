"""`webhookd db upgrade`, `copy` and `rekey`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from webhookd import presence
from webhookd.cli.options import ConfigOption, ProfileOption, open_instance
from webhookd.cli.output import plural, say
from webhookd.errors import ConfigError, UsageError

db = typer.Typer()


@db.command()
def upgrade(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Create or upgrade the outbox's tables. Every command does so on first use; this does nothing else."""
    with open_instance(config, profile) as instance:
        instance.database.prepare()
        say(f"The outbox at {instance.database.address} is up to date.")


@db.command()
def copy(
    to: Annotated[str, typer.Option(metavar="URL", help="A PostgreSQL URL, or the path of a SQLite file.")],
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Copy the whole outbox into an empty database. Stop the workers, and whatever emits, first."""
    from webhookd.config import libpq
    from webhookd.config.database import database_url
    from webhookd.config.environment import Environment
    from webhookd.outbox import Database
    from webhookd.outbox.database.copy import copy_outbox

    try:
        url = database_url(to.strip(), Environment(Path(".env")))  # A path starts at the current folder.
    except ValueError as error:
        raise UsageError(f"--to {error}") from None
    with open_instance(config, profile) as instance:
        source, state_dir = instance.database, instance.config.state_dir
        url = libpq.completed(url, Environment(instance.config.path.with_name(".env")))
        with closing(Database(url, instance.config.settings.instance, instance.clock)) as target:
            copied = copy_outbox(source, target, state_dir, presence.departed(state_dir))
    say(f"Copied {source.address} to {target.address}.")
    say(f"Events: {copied.events:,}. Deliveries: {copied.deliveries:,}, with {copied.pending:,} pending.")
    say("Set `database` to the new outbox before you start a worker or emit again.")
    say("The old one is unchanged, so a worker on it would send the pending deliveries a second time.")


@db.command()
def rekey(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Encrypt tenants' endpoints with the first encryption key. Do this before you remove an older key."""
    from webhookd.operations import tenants

    with open_instance(config, profile) as instance:
        say(f"Encrypted {plural(tenants.rekey(instance), 'endpoint')} with the first key.")
        if problem := tenants.key_problem(instance):
            raise ConfigError(problem)
    say("Events keep the key that they were stored with, until they are pruned.")
