"""`webhookd events`."""

from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer

from webhookd.cli.options import JsonOption
from webhookd.cli.output import print_json, say
from webhookd.cli.tables import NOTE, Table
from webhookd.errors import UsageError
from webhookd.event import catalog
from webhookd.event.descriptions import GROUPS
from webhookd.event.examples import example


def events(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="An event, or a wildcard.")] = None,
    json: JsonOption = False,
) -> None:
    """List the events that an endpoint can subscribe to, or show one with its keys and an example."""
    found = [
        _describe(known if catalog.is_wildcard(name or "*") else str(name), group, fires)
        for group, members in GROUPS.items()
        for known, fires in members.items()
        if fnmatchcase(known, name or "*") or fnmatchcase(name or "", known)
    ]
    if not found:
        meant = catalog.misspelling_of(name or "")
        hint = f"did you mean {meant}?" if meant else "`webhookd events` lists those that are"
        raise UsageError(f'"{name}" is not an event of Hermes or webhookd; {hint}')
    one = name is not None and not catalog.is_wildcard(name)
    if json:
        print_json(found[0] if one else found)
    elif one:
        _show(found[0])
    else:
        _list(found)


def _describe(name: str, group: str, fires: str) -> dict[str, Any]:
    made_up = example(name)
    keys = [key for key, value in made_up.items() if value is not None and key != "extra"]
    keys += [f"extra.{key}" for key in made_up["extra"]]
    since = catalog.since(name)
    return {"name": name, "group": group, "fires": fires, "since": since, "keys": keys, "example": made_up}


def _list(found: list[dict[str, Any]]) -> None:
    for group in dict.fromkeys(event["group"] for event in found):
        say((f"{group}:", "bold"))
        Table("", NOTE).print([event["name"], event["fires"]] for event in found if event["group"] == group)
        say()
    say("`webhookd events NAME` shows an event's keys and an example. Any other name may be emitted too.")


def _show(event: dict[str, Any]) -> None:
    say((event["name"], "bold"), f": {event['fires']}.")
    if event["since"] not in (None, "0.19.0"):
        say(f"It takes Hermes {event['since']}.")
    if catalog.is_gateway_only(event["name"]):
        say("Only `hermes gateway` fires it.")
    say(f"\nKeys: {', '.join(event['keys'])}\n\nExample:")
    print_json(event["example"])
