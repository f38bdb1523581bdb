"""Setting up for production: `service`, `token` and `db`."""

import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from webhookd import presence
from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, open_instance
from webhookd.cli.output import Table, local, plural, print_json, say
from webhookd.config import find_config, load_config
from webhookd.config.locate import ensure_state_dir
from webhookd.errors import ConfigError, UsageError


class Kind(StrEnum):
    SYSTEMD = "systemd"
    LAUNCHD = "launchd"


def service(
    install: Annotated[
        bool, typer.Option("--install", help="Write the file instead of printing it.")
    ] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Run `serve`, with the API and dashboard.")] = False,
    kind: Annotated[Kind | None, typer.Option(help="By default launchd on macOS, else systemd.")] = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Print or install a systemd user unit or a launchd agent that keeps a worker running.

    The service does not see your shell's variables, so keep secrets in the .env beside the config.

    On a stop, systemd waits for the longest attempt. launchd allows only 60 s, so there an attempt that is
    unanswered after 58 s is left for the next start to repeat.
    """
    from webhookd.agents.hermes.service import launchd_agent, systemd_unit
    from webhookd.config.editing.files import write_atomically

    if kind is None and sys.platform == "win32":
        raise UsageError("Windows has neither systemd nor launchd; start `webhookd run` from Task Scheduler")
    kind = kind or (Kind.LAUNCHD if sys.platform == "darwin" else Kind.SYSTEMD)
    loaded = load_config(find_config(config, profile))
    made = (launchd_agent if kind is Kind.LAUNCHD else systemd_unit)(loaded, "serve" if serve else "run")
    if not install:
        print(made.text, end="")
        return
    ensure_state_dir(loaded.state_dir)
    write_atomically(made.path, made.text.encode(), 0o644)
    say(f"Wrote {made.path}. Start it with:")
    say(f"  {made.start}")
    if kind is Kind.SYSTEMD:
        say("systemd runs a user's units only while that user is logged in. To keep it running, also run:")
        say("  loginctl enable-linger")


token = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose token it is, such as grafana.")]


@token.command()
def create(
    name: Name,
    scope: Annotated[
        Literal["read", "ingest", "admin"],
        typer.Option(help="read: look at everything. ingest: post events. admin: do everything."),
    ],
    source: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The source of every event that an ingest token posts.")
    ] = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Make a token for `serve`, and print it once. After the first, /metrics asks for a token too."""
    from webhookd.operations import tokens

    with open_instance(config, profile) as instance:
        metrics_were_open = not instance.config.settings.token_env and not tokens.ever_created(instance)
        say(tokens.create(instance, name, scope, source))
    say("Keep this token now: only its hash is stored, so it cannot be shown again.", err=True)
    if metrics_were_open:
        say("From now on /metrics asks for a token, on this machine too.", err=True)


@token.command("list")
def list_(json: JsonOption = False, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """List the tokens that work, without their values."""
    from webhookd.operations import tokens

    with open_instance(config, profile) as instance:
        found = tokens.list_(instance)
    if json:
        print_json(found)
    elif found:
        Table("name", "scope", "source", "created", fold=("name", "source")).print(
            [each.name, each.scope, each.source or "", local(each.created_at)] for each in found
        )
    else:
        say("No token is stored; `webhookd token create` makes one.", err=True)


@token.command()
def revoke(name: Name, config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """End a token and its dashboard sessions, at once."""
    from webhookd.operations import tokens

    with open_instance(config, profile) as instance:
        tokens.revoke(instance, name)
        say(f"Revoked {name}.")


db = typer.Typer()


@db.command()
def upgrade(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Create or upgrade the outbox's tables, as every command does on first use unless `migrate` is off."""
    with open_instance(config, profile) as instance:
        if not instance.database.migrates:
            instance.database.upgrade()
        instance.database.prepare()
        say(f"The outbox at {instance.database.address} is up to date.")


@db.command()
def copy(
    to: Annotated[str, typer.Option(metavar="URL", help="A PostgreSQL URL, or the path of a SQLite file.")],
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Copy the whole outbox into an empty database. Stop the workers, and whatever emits, first."""
    from webhookd.config.database import database_url, with_libpq_variables
    from webhookd.config.environment import Environment
    from webhookd.outbox import Database
    from webhookd.outbox.database.copy import copy_outbox

    try:
        url = database_url(to.strip(), Environment(Path(".env")))  # A path starts at the current folder.
    except ValueError as error:
        raise UsageError(f"--to {error}") from None
    with open_instance(config, profile) as instance:
        source, state_dir = instance.database, instance.config.state_dir
        url = with_libpq_variables(url, Environment(instance.config.path.with_name(".env")))
        with closing(Database(url, instance.config.settings.instance, instance.clock)) as target:
            copied = copy_outbox(source, target, state_dir, presence.departed(state_dir))
    say(f"Copied {source.address} to {target.address}.")
    say(f"Events: {copied.events:,}. Deliveries: {copied.deliveries:,}, with {copied.pending:,} pending.")
    say("Set `database` to the new outbox before you start a worker or emit again.")
    say("The old one is unchanged, so a worker on it would send the pending deliveries a second time.")


@db.command()
def rekey(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Encrypt tenants' endpoints with the first encryption key. Do this before you remove an older key."""
    from webhookd.tenants.keys import key_problem, rekey

    with open_instance(config, profile) as instance:
        say(f"Encrypted {plural(rekey(instance), 'endpoint')} with the first key.")
        if problem := key_problem(instance):
            raise ConfigError(problem)
    say("Events keep the key that they were stored with, until they are pruned.")
