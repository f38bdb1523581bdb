"""The profiles of the Hermes on this machine. Each has a home of its own."""

import shlex
from pathlib import Path

from webhookd.agents.hermes import bundle
from webhookd.config import locate

# From Hermes 0.23 on, a gateway that outlives the terminal runs its turns.
RESTART = "Restart Hermes if it is running, and its gateway with `hermes gateway restart`."


def homes() -> list[Path]:
    root = locate.profile_home("default")
    return [root, *sorted(home for home in root.glob("profiles/[!.]*") if home.is_dir())]


def is_hermes_config(path: Path) -> bool:
    home = path.parent
    signs = (home / name for name in (bundle.PLUGIN_DIR, "SOUL.md", "state.db"))
    return path.name == locate.HERMES_NAME and (_is_a_profile(home) or any(map(Path.exists, signs)))


def option_for(config_path: Path) -> str:
    """What a command line needs, after the command's name, to mean this Hermes config."""
    if config_path.parent == locate.active_home():
        return ""
    if _is_a_profile(config_path.parent):
        return f" --profile {locate.profile_of(config_path)}"
    return f" --config {shlex.quote(str(config_path))}"


def run_install(config_path: Path) -> str:
    return f"run `webhookd hermes install{option_for(config_path)}`"


def _is_a_profile(home: Path) -> bool:
    return locate.profile_home("default") in (home, home.parent.parent)
