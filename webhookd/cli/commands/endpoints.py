"""`webhookd add` and `webhookd remove`."""

import os
import re
import shlex
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer

from webhookd import presence
from webhookd.agents.hermes import control, install, profiles
from webhookd.agents.hermes.catalog import GROUPS
from webhookd.agents.hermes.subscriptions import dig
from webhookd.cli import views
from webhookd.cli.commands.hermes import show_plan
from webhookd.cli.options import ConfigOption, ProfileOption, TenantOption, YesOption, confirm, open_instance
from webhookd.cli.output import plural, quote, say, warn
from webhookd.config import Config, load_config, locate
from webhookd.config.editing import entries, yamltext
from webhookd.config.editing.files import ConfigFile, EnvFile
from webhookd.config.editing.newentry import NewEntry, new_entry, parse_settings
from webhookd.config.environment import REFERENCE, Environment
from webhookd.errors import ConfigError, UsageError
from webhookd.event import Event
from webhookd.formats import Destination, choose, destination_for, missing_path, recognise

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The endpoint's name.")]

_TEST_TEXT = "This is a test from webhookd add."
_TAKE_ANY_EVENT = ("hermes", "standard", "cloudevents", "template", "loki", "otlp")
_PROBE_TIMEOUT = 10.0
_TIME_TO_ANSWER = 600  # seconds; enough to wake up and find the phone


def add(
    name: NameArgument,
    url: Annotated[str, typer.Argument(metavar="URL", help="Where to send its events.")],
    events: Annotated[
        str | None, typer.Option(metavar="A,B", help="The events to send; `webhookd events` lists them.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any other key of the entry.")
    ] = None,
    answer: Annotated[
        bool, typer.Option("--answer", help="For ntfy: put buttons that answer Hermes on its alerts.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Change Hermes's setup without asking.")] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Send nothing to the URL.")] = False,
    tenant: TenantOption = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Add an endpoint to the config, or start a config with it, and send it a test.

    The URL decides the format and the events where it can. Secrets go to the .env beside the config.
    Exits 1 if the test fails; the endpoint then stays.
    With --tenant it is stored in the outbox instead: NAME is its description, and its secret is printed once.

    In --set, a dot leads into a map, and a value that begins with [ or { is YAML. Setting `template` gives an
    unknown URL that format, `matcher` adds post_tool_call, and `unanswered_after` adds prompts. With
    --tenant, --set takes a tenant's fields.

    The config keeps its comments, and a mistake changes nothing. A URL that could be an ntfy topic is asked
    for /v1/health, unless you give --no-test. --answer offers to raise Hermes's approvals.timeout to 600
    seconds. Without a terminal, the plugin is installed only with --yes.
    """
    name, url = name.strip(), url.strip()
    if not name or not name.isprintable() or "://" in name:
        raise UsageError("give the endpoint's name and then its URL, as in `webhookd add phone https://...`")
    given = parse_settings([*(settings or []), *["answer=true"] * answer])
    if events is not None or isinstance(events := given.get("events"), str):
        given["events"] = re.findall(r"[^\s,]+", events)
    if tenant is not None:
        fields = {"description": name, "url": url} | given
        _add_for_tenant(tenant, fields, config, profile, test=not no_test)
        return
    path = _config_path(config, profile)
    for_hermes = profiles.is_hermes_config(path)
    url, destination = _destination(url, given, path, may_ask=not no_test)
    if not for_hermes and destination.format in _TAKE_ANY_EVENT:
        destination = destination._replace(events=("*",))  # An application has no turns to summarise.
    with entries.one_at_a_time(path):
        taken = EnvFile(path.with_name(".env")).names | set(os.environ)
        entry = new_entry(name, url, given, destination, taken)
        loaded = entries.add(path, entry, for_hermes=for_hermes)
    _report(loaded, entry)
    if answers := loaded.endpoints[name].answer:
        say("Whoever can read this topic can approve the agent's commands, so keep its name secret.")
    if for_hermes:
        if answers:
            _offer_more_time(path, yes)
        _offer_install(path, yes, answers=answers)
    elif not presence.anyone_alive(loaded.state_dir):
        say("Events are delivered while `webhookd run` is running.")
    if not no_test and not _passes_test(loaded.path, None, name, _test_event(loaded, name)):
        say(f"The endpoint stays in the config. `webhookd remove {shlex.quote(name)}` takes it out.")
        raise typer.Exit(1)
    if answers and not no_test:
        say("The test has no buttons, since no agent waits for its answer.")


def remove(
    name: NameArgument,
    yes: YesOption = False,
    tenant: TenantOption = None,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Remove an endpoint from the config, and the secrets that `add` stored for it from .env.

    Asks first if deliveries to it are pending. They stay in the outbox until you cancel or move them.
    With --tenant, NAME is the endpoint's id or description, and its pending deliveries are cancelled.
    """
    from webhookd.cli import tenants
    from webhookd.operations.repairs import resume

    if tenant is not None:
        tenants.remove(tenant, name, yes, config, profile)
        return
    loaded = load_config(locate.find_config(_config_path(config, profile)))
    state = next((each for each in control.stored_endpoints(loaded) if each.name == name), None)
    pending = state.pending if state and name in loaded.endpoints else 0
    if pending:
        confirm(f'Remove "{name}", which has {plural(pending, "pending delivery")}?', yes)
    with entries.one_at_a_time(loaded.path):
        removed = entries.remove(loaded, name)
    say(f'Removed "{name}" from {loaded.path}')
    if removed.variables:
        say(f"Removed {', '.join(removed.variables)} from {loaded.path.with_name('.env')}")
    say(f"The config as it was is in {removed.backup}")
    if state and state.health == "paused":  # The pause would otherwise be reported for ever.
        with open_instance(loaded.path, None) as instance:
            resume(instance, name)
    if pending:
        say(f"`webhookd cancel --endpoint {shlex.quote(name)}` cancels what was pending.")


def _add_for_tenant(
    tenant: str, fields: dict[str, Any], config: Path | None, profile: str | None, *, test: bool
) -> None:
    from webhookd.cli import tenants
    from webhookd.operations.trial import made_up_for_tenant

    id = tenants.add(tenant, fields, config, profile)
    if test and not _passes_test(config, profile, id, made_up_for_tenant("test")):
        say(f"The endpoint stays. `webhookd remove {id} --tenant {shlex.quote(tenant)}` deletes it.")
        raise typer.Exit(1)


def _config_path(config: Path | None, profile: str | None) -> Path:
    """The config that other commands would use, but it may be new."""
    if config is not None and profile is None and not os.path.exists(locate.absolute(config)):
        return locate.absolute(config)
    if profile is not None and config is None and locate.profile_home(profile).is_dir():
        return locate.profile_home(profile) / locate.HERMES_NAME
    if config or profile or os.environ.get("WEBHOOKD_CONFIG") or os.path.exists(locate.STANDALONE_NAME):
        return locate.find_config(config, profile)
    home = locate.active_home()
    return home / locate.HERMES_NAME if home.is_dir() else locate.absolute(Path(locate.STANDALONE_NAME))


def _destination(url: str, given: dict[str, Any], path: Path, *, may_ask: bool) -> tuple[str, Destination]:
    """The URL to write, and what it calls for. One that stands in a variable is judged by its value."""
    env = Environment(path.with_name(".env"))
    value = REFERENCE.sub(lambda variable: env.get(variable[1]) or "", url)
    named = None
    if "format" in given:
        named = given["format"] = str(given["format"]).strip().lower()
    elif "template" in given and recognise(value).format == "hermes":
        named = "ntfy" if may_ask and _is_ntfy(value) else "template"
    destination = choose(value, named)
    if named is None and destination.format == "hermes" and may_ask and _is_ntfy(value):
        destination = destination_for("ntfy")
    if missing := missing_path(value, destination):
        url = re.sub(r"/*(?=[?#]|$)", missing, url, count=1)
    return url, destination


def _is_ntfy(url: str) -> bool:
    """An ntfy server may have any host name, so a URL that could be a topic's is checked with its server."""
    import httpx

    if topic := re.fullmatch(r"(https?://[^/?#]+)/[\w-]{1,64}", url):
        with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError):
            return bool(
                httpx.get(f"{topic[1]}/v1/health", timeout=_PROBE_TIMEOUT).json() == {"healthy": True}
            )
    return False


def _report(config: Config, entry: NewEntry) -> None:
    say(f"Added to {config.path}:")
    quote(entry.item)
    if entry.variables:
        say(f"Stored {', '.join(entry.variables)} in {config.path.with_name('.env')}")
    for problem in config.problems:
        if problem.endpoint == entry.keys["name"]:
            warn(problem.message)


def _offer_more_time(path: Path, yes: bool) -> None:
    now = dig(yamltext.load(ConfigFile(path).text), "approvals", "timeout")
    if isinstance(now, int) and now >= _TIME_TO_ANSWER:
        return
    waits = f"{now} seconds" if isinstance(now, int) else "as little as 60 seconds"
    say(f"Hermes denies a command that nobody has approved within {waits}.")
    question = f"Raise its approvals.timeout to {_TIME_TO_ANSWER} seconds?"
    if not (yes or (sys.stdin.isatty() and typer.confirm(question, default=True, err=True))):
        say(f"For more time, run `hermes config set approvals.timeout {_TIME_TO_ANSWER}`.")
        return
    try:
        with entries.one_at_a_time(path):
            entries.set_approval_timeout(path, _TIME_TO_ANSWER)
    except ConfigError as error:
        warn(str(error))
    else:
        say(f"Raised approvals.timeout to {_TIME_TO_ANSWER} seconds.")


def _offer_install(path: Path, yes: bool, *, answers: bool) -> None:
    from webhookd.agents.hermes import checks

    try:
        plan = install.plan_install(path.parent)
    except ConfigError as error:
        warn(f"the plugin could not be installed: {error}")
        return
    if plan.changes_anything:
        if yes or sys.stdin.isatty():
            say("\nHermes needs webhookd's plugin to hand over its events:")
            show_plan(plan)
            yes = yes or typer.confirm("Install it?", default=True, err=True)
        if not yes:
            warn(f"Hermes does not have this webhookd's plugin yet; {profiles.run_install(path)}")
            return
    install.install(plan)
    if plan.changes_anything or answers:  # Answering comes with a change to Hermes's own timeout.
        say("Installed. " * plan.changes_anything + profiles.RESTART)
    elif behind := [finding for finding in checks.restarts(plan.config) if finding.level != "ok"]:
        for finding in behind:
            warn(finding.message)
    else:
        say("A Hermes that has loaded the plugin needs no restart: this applies from its next turn on.")


def _test_event(config: Config, name: str) -> Event:
    from webhookd.operations.trial import made_up, made_up_name

    pattern = config.endpoints[name].events[0]
    known = (each for group in GROUPS.values() for each in group if fnmatchcase(each, pattern))
    event = made_up("on_session_end" if pattern == "*" else next(known, made_up_name(pattern)))
    event.extra.update({key: _TEST_TEXT for key in ("prompt", "answer") if key in event.extra})
    return event


def _passes_test(config: Path | None, profile: str | None, name: str, event: Event) -> bool:
    from webhookd.cli.running import run_loop
    from webhookd.operations.trial import trial

    with open_instance(config, profile) as instance:
        [tried] = run_loop(trial(instance, event, endpoint=name, force=True))
    if tried.attempt is None:
        say(f"No test was sent: {tried.problem or tried.skipped}")
        return tried.problem is None
    say(f"Test with a made-up {event.name}: ", views.verdict(tried.attempt))
    return tried.attempt.result == "delivered"
