"""Where the config and its state are. Standard library only, since `webhookd hook` imports it."""

import os
import sys
from pathlib import Path

from webhookd.config import owner
from webhookd.errors import ConfigError

STANDALONE_NAME = "webhookd.yaml"
HERMES_NAME = "config.yaml"


def find_config(explicit: Path | None = None, profile: str | None = None, *, for_hook: bool = False) -> Path:
    """The absolute path of the config to use. Raises ConfigError if there is none.

    A shell hook runs in the agent's working folder, and Hermes has already put its profile in HERMES_HOME.
    """
    if explicit is not None and profile is not None:
        raise ConfigError("give --config or --profile, not both")
    if explicit is not None:
        return _existing(explicit, "")
    if profile is not None:
        return _existing(profile_home(profile) / HERMES_NAME, f' (Hermes profile "{profile}")')
    if named := os.environ.get("WEBHOOKD_CONFIG"):
        return _existing(Path(named), " (named by WEBHOOKD_CONFIG)")
    places = (
        [hermes_home() / HERMES_NAME] if for_hook else [Path(STANDALONE_NAME), active_home() / HERMES_NAME]
    )
    for place in places:
        if os.path.exists(place):
            return absolute(place)
    looked = " or ".join(map(str, places))
    raise ConfigError(
        f"no config at {looked}; write one with `webhookd init`, or name one with --config. "
        "For an application's outbox, give --app MODULE:NAME, or in Django use `manage.py webhookd`"
    )


def hermes_home() -> Path:
    if home := os.environ.get("HERMES_HOME", "").strip():
        return absolute(Path(os.path.expandvars(home)))
    suffix = os.environ.get("HERMES_DATA_DIR_SUFFIX", "")
    if sys.platform == "win32" and (local := os.environ.get("LOCALAPPDATA")):
        return Path(local, f"hermes{suffix}")
    return absolute(Path(f"~/.hermes{suffix}"))


def active_home() -> Path:
    """The home that a plain `hermes` runs in: that of `hermes profile use`, unless HERMES_HOME names one."""
    home = hermes_home()
    try:
        name = (home / "active_profile").read_text("utf-8-sig").strip().lower()
    except (OSError, ValueError):
        return home
    return next((other for other in home.glob("profiles/[!.]*/") if other.name == name), home)


def profile_home(profile: str) -> Path:
    if not profile.replace("-", "").replace("_", "").isalnum():
        raise ConfigError("a profile name holds only letters, digits, - and _")
    home = hermes_home()
    root = home.parent.parent if home.parent.name == "profiles" else home
    return root if profile.lower() == "default" else root / "profiles" / profile.lower()


def profile_of(config_path: Path) -> str | None:
    """The Hermes profile of a config. The path alone decides, so every process gets the same answer."""
    if config_path.name != HERMES_NAME:
        return None
    return config_path.parent.name if config_path.parent.parent.name == "profiles" else "default"


def state_dir_for(config_path: Path) -> Path:
    if named := os.environ.get("WEBHOOKD_STATE_DIR"):
        return absolute(Path(named))
    return absolute(config_path).parent / ".webhookd" / config_path.stem


def ensure_state_dir(path: Path) -> None:
    """Make the state folder, private and ignored by git. Raises OSError."""
    ignore = path / ".gitignore"
    if not ignore.exists():
        owner.make_folder(path, 0o700)
        ignore.write_text("*\n", encoding="utf-8")
    owner.note_state_dir(path)


def absolute(path: Path) -> Path:
    # Links are not followed: a config linked in from a dotfiles folder keeps its .env beside the link.
    return Path(os.path.abspath(os.path.expanduser(path)))


def _existing(path: Path, origin: str) -> Path:
    path = absolute(path)
    if os.path.isdir(path):
        raise ConfigError(f"{path}{origin} is a folder; name the YAML file in it")
    if not os.path.exists(path):
        raise ConfigError(f"no config at {path}{origin}")
    return path
