"""Checks for entries that stand in another file than the one being checked, and that nothing sends."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webhookd.agents.hermes import bundle, handover, profiles
from webhookd.agents.hermes.checks import shellhooks
from webhookd.agents.hermes.plugin import loads
from webhookd.agents.hermes.subscriptions import dig, entries_of
from webhookd.config import Config, locate
from webhookd.config.editing import yamltext
from webhookd.encoding import decode_text
from webhookd.health.judge import Finding

_USUAL_MANAGED_DIR = "/etc/hermes"


def other_profiles(config: Config) -> Iterator[Finding]:
    home, homes = config.path.parent, profiles.homes()
    if home not in homes:
        return
    for other in homes:
        path = other / locate.HERMES_NAME
        if other == home or not entries_of(document := _load(path)):
            continue
        subject = f'the profile "{locate.profile_of(path)}" has entries'
        if not (bundle.record(other) and handover.is_enabled(document)) and not shellhooks.find(document):
            yield Finding(
                "error", f"{subject} and no plugin to capture for them; {profiles.run_install(path)}"
            )


def managed_config(config: Config) -> Iterator[Finding]:
    """Hermes lays an administrator's config over the profile's. webhookd reads only the profile's."""
    noted = dig(loads.latest(config.state_dir), "managed_dir")  # A service may have its own environment.
    folder = os.environ.get("HERMES_MANAGED_DIR", "").strip() or noted or _USUAL_MANAGED_DIR
    path = Path(folder, locate.HERMES_NAME)
    document = _load(path)
    if entries := entries_of(document):
        names = ", ".join(
            f'"{entry["name"]}"' if entry.get("name") else "an unnamed one" for entry in entries
        )
        message = f"Hermes loads entries from {path} ({names}), but webhookd does not send them"
        yield Finding("error", f"{message}; move them to {config.path}")
    if handover.is_switched_off(document):
        yield Finding(
            "error", f"{path} keeps the plugin from loading; ask whoever manages it to enable webhookd"
        )


def _load(path: Path) -> Any:
    try:
        return yamltext.load(decode_text(path.read_bytes()))
    except (OSError, ValueError):
        return None
