"""The files that `install` puts into a Hermes home: the plugin and the gateway hook."""

import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from webhookd import __version__
from webhookd.agents.hermes import launch
from webhookd.agents.hermes.catalog import HOOKS_IN_0_19
from webhookd.agents.hermes.plugin import loads, profile

INSTALLED = profile.INSTALLED
PLUGIN_DIR = INSTALLED.parent
GATEWAY_HOOK_DIR = Path("hooks", "webhookd")

# They keep their places in the package, so their relative imports hold in the copy.
_SHARED = (
    *("spool.py", "presence.py", "agents/__init__.py", "agents/openturns.py"),
    *("agents/answering/__init__.py", "agents/answering/offers.py"),
    *(f"agents/hermes/{name}.py" for name in ("__init__", "answers", "launch", "subscriptions")),
)
_PLUGIN = "agents/hermes/plugin"
_NOTICE = "Written by `webhookd hermes install`, which overwrites any edit."

_PLUGIN_MANIFEST = f"""\
# {_NOTICE}
name: webhookd
version: "{__version__}"
description: Hands events to webhookd, which delivers them durably
"""
_PLUGIN_ENTRY = f'''\
"""{_NOTICE}"""

from pathlib import Path

from .agents.hermes.plugin import capture

HOME = str(Path(__file__).absolute().parents[2])


def register(ctx):
    capture.register(ctx, HOME)
'''
_HOOK_MANIFEST = f"""\
# {_NOTICE}
name: webhookd
description: Hands gateway events to webhookd, which delivers them durably
events: ["gateway:*", "session:*", "agent:*", "command:*", "reaction:*"]
"""
_HOOK_ENTRY = f'''\
"""{_NOTICE}"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_entry = Path(__file__).absolute().parents[2] / "plugins" / "webhookd" / "__init__.py"
_spec = spec_from_file_location("webhookd_gateway_hook", _entry)
_plugin = sys.modules[_spec.name] = module_from_spec(_spec)
_spec.loader.exec_module(_plugin)

handle = _plugin.capture.gateway_handler(_plugin.HOME)
'''


def contents() -> dict[Path, bytes]:
    """Every file by its path in the home, the record of the installation last."""
    code = _code()
    record = {"command": launch.own_command(), "digest": digest(), "hooks": sorted(HOOKS_IN_0_19)}
    return code | {INSTALLED: json.dumps(record, indent=2).encode() + b"\n"}


def digest() -> str:
    """Tells this version of the code from any other."""
    return hashlib.sha256(b"\0".join(_code().values())).hexdigest()[:16]


def outdated(home: Path, wanted: dict[Path, bytes]) -> list[Path]:
    """The files that are missing from the home, or differ."""
    return [path for path, content in wanted.items() if _read(home / path) != content]


def remove_leftovers(home: Path) -> None:
    """Remove the modules that only another version of the plugin had. No Hermes imports one late."""
    wanted = {home / path for path in _code()}
    for module in set((home / PLUGIN_DIR).rglob("*.py")) - wanted:
        module.unlink()


def record(home: Path) -> dict[str, Any] | None:
    """What `install` wrote down, if it has run in this home."""
    return loads.read_json(home / INSTALLED)


def _code() -> dict[Path, bytes]:
    package = files("webhookd")
    plugin = (f"{_PLUGIN}/{module.name}" for module in package.joinpath(_PLUGIN).iterdir())
    modules = [*_SHARED, *sorted(name for name in plugin if name.endswith(".py"))]
    return {PLUGIN_DIR / name: package.joinpath(name).read_bytes() for name in modules} | {
        PLUGIN_DIR / "__init__.py": _PLUGIN_ENTRY.encode(),
        PLUGIN_DIR / "plugin.yaml": _PLUGIN_MANIFEST.encode(),
        GATEWAY_HOOK_DIR / "handler.py": _HOOK_ENTRY.encode(),
        GATEWAY_HOOK_DIR / "HOOK.yaml": _HOOK_MANIFEST.encode(),
    }


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
