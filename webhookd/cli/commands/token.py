"""`webhookd token create`, `list` and `revoke`."""

from typing import Annotated, Literal

import typer

from webhookd.cli.options import ConfigOption, JsonOption, ProfileOption, open_instance
from webhookd.cli.output import local, print_json, say
from webhookd.cli.tables import Table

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
