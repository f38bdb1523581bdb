"""`webhookd hermes install`, `webhookd hermes uninstall` and `webhookd stop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.agents.hermes import control, profiles
from webhookd.cli.options import ConfigOption, ProfileOption, YesOption, confirm
from webhookd.cli.output import plural, say, warn
from webhookd.config import locate
from webhookd.errors import UsageError
from webhookd.presence import anyone_alive

if TYPE_CHECKING:
    from webhookd.agents.hermes.install import Plan

hermes = typer.Typer()

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the changes and make none.")]
AllProfilesOption = Annotated[bool, typer.Option("--all-profiles", help="Do it in every Hermes profile.")]

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


@hermes.command()
def install(
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    all_profiles: AllProfilesOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Add the plugin and the gateway hook to Hermes, and take over its hooks.outbound entries.

    It covers the profile that `hermes profile use` has chosen, as well as the default one.
    Shows the changes first and keeps a backup of config.yaml. Run it again after upgrading webhookd.
    """
    from webhookd.agents.hermes import bundle
    from webhookd.agents.hermes import install as installing

    plans = [installing.plan_install(home) for home in _homes(config, profile, all_profiles)]
    if not _agreed(plans, "is already installed and up to date", dry_run, yes):
        return
    for plan in plans:
        backup = installing.install(plan)
        if plan.changes_anything:
            endpoints = plural(len(plan.config.endpoints), "endpoint")
            _done(f"Installed in {plan.home}, with {endpoints}.", backup)
    if any(plan.changes_anything for plan in plans):
        say(f"{profiles.RESTART} `webhookd doctor` checks the whole way.")
    if not (config or profile) and not all(map(bundle.record, profiles.homes())):
        say("Other Hermes profiles do not have it yet: add --all-profiles, or --profile NAME.")


@hermes.command()
def uninstall(
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    all_profiles: AllProfilesOption = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Remove the plugin and the gateway hook, and put the entries back under hooks.outbound.

    The outbox stays, and `webhookd flush` can still send what is in it.
    """
    from webhookd.agents.hermes import install as installing

    plans = [installing.plan_uninstall(home) for home in _homes(config, profile, all_profiles)]
    if not _agreed(plans, "is not installed", dry_run, yes):
        return
    for plan in plans:
        if plan.changes_anything:
            _done(f"Uninstalled from {plan.home}. {profiles.RESTART}", installing.uninstall(plan))


def stop(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """End the worker that Hermes or a shell hook started, and wait until it has gone.

    Nothing is lost: the next event starts another. To prevent that, set `autostart: false`.
    """
    state_dir = locate.state_dir_for(locate.find_config(config, profile))
    say("Stopped the autostarted worker." if control.stop(state_dir) else "No autostarted worker is running.")
    if anyone_alive(state_dir):
        say("A worker that was started by hand or as a service is running; end it the same way.")


def show_plan(plan: "Plan") -> None:
    for line in plan.diff():
        say((line, _DIFF_STYLES.get(line[0], "")))
    if plan.write:
        say(f"Plugin and gateway hook: write {plural(len(plan.write), 'file')} under {plan.home}")
    for folder in plan.remove:
        say(f"Remove {folder}")
    for warning in plan.warnings:
        warn(warning)


def _homes(config: Path | None, profile: str | None, all_profiles: bool) -> list[Path]:
    if sum((config is not None, profile is not None, all_profiles)) > 1:
        raise UsageError("give only one of --config, --profile and --all-profiles")
    if all_profiles:
        return profiles.homes()
    if config is not None:
        if config.name != locate.HERMES_NAME:
            raise UsageError(f"{config} is not a Hermes config, which is always named {locate.HERMES_NAME}")
        return [locate.absolute(config).parent]
    if profile is None:
        return list(dict.fromkeys([locate.hermes_home(), locate.active_home()]))
    home = locate.profile_home(profile)
    if home.parent.name == "profiles" and not home.is_dir():
        raise UsageError(f'Hermes has no profile "{profile}"; `hermes profile list` shows them')
    return [home]


def _agreed(plans: list["Plan"], unchanged: str, dry_run: bool, yes: bool) -> bool:
    for plan in plans:
        if not plan.changes_anything:
            say(f"Nothing to do in {plan.home}: webhookd {unchanged}.")
        show_plan(plan)
    if dry_run:
        say("This was a dry run, so nothing was changed.")
    elif any(plan.changes_anything for plan in plans):
        confirm("Make these changes?", yes)
    return not dry_run


def _done(message: str, backup: Path | None) -> None:
    say(message)
    if backup:
        say(f"The config as it was is in {backup}")
