"""Getting an autostarted worker out of the systemd service that Hermes runs in.

When a service stops, systemd kills everything in its control group, however well it has detached.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from webhookd.agents.hermes import launch

OWN_GROUPS = Path("/proc/self/cgroup")

_IN_OWN_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
_PROBE_TIMEOUT = 3.0


def leave_service(state_dir: Path) -> None:
    """Start this command afresh in a scope of its own, if it is in a service and systemd allows that."""
    try:
        tied = _in_service(OWN_GROUPS.read_text("utf-8", "replace"))
    except OSError:
        return  # This is not Linux.
    launch.note_tie(str(state_dir), tied=tied)
    if tied and os.environ.get("XDG_RUNTIME_DIR"):  # Without it there is no user's systemd to ask.
        with suppress(OSError, subprocess.SubprocessError):
            # There is no way back from `exec`, so first check with a harmless command that it works.
            probe = [*_IN_OWN_SCOPE, "cat", str(OWN_GROUPS)]
            if not _in_service(subprocess.check_output(probe, text=True, timeout=_PROBE_TIMEOUT)):
                os.execvp(_IN_OWN_SCOPE[0], [*_IN_OWN_SCOPE, sys.executable, *sys.orig_argv[1:]])


def _in_service(groups: str) -> bool:
    # Other hierarchies than systemd's own may stop at `user@1000.service` for any process of a user.
    own = (line for line in groups.splitlines() if line.startswith("0::") or ":name=systemd:" in line)
    return any(line.endswith(".service") for line in own)
