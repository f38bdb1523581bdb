"""Finding the outside programs that tests run."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
LEFT_OUT = "slow: `make test-all` runs it"

quick = False  # whether this is `make test`, which needs no outside program

_POSTGRES = ("initdb", "pg_basebackup", "pg_ctl", "pg_dump", "psql")
_HOW_TO_GET = dict.fromkeys(_POSTGRES, "apt-get install postgresql") | {
    "hermes": "bash .ci/setup",
    "phoenix": "bash .ci/setup",
    "ntfy": "micromamba create -p .tools/ntfy -c conda-forge ntfy",
    "docker-compose": "micromamba create -p .tools/compose -c conda-forge docker-compose",
    "node": "apt-get install nodejs",
    "promtool": "apt-get install prometheus",
    "setpriv": "apt-get install util-linux",
    "unshare": "apt-get install util-linux",
    "tinyproxy": "apt-get install tinyproxy-bin",
    "systemd-analyze": "apt-get install systemd",
}


def find(name):
    """The program's path, from the checkout's .tools, else PATH, else where Debian keeps servers."""
    folders = [
        *sorted(TOOLS.glob("*/bin")),
        *sorted(TOOLS.glob("*/Scripts")),
        *os.get_exec_path(),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        "/usr/sbin",
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def how_to_get(name):
    return f"{name} is not installed; get it with: {_HOW_TO_GET.get(name, f'apt-get install {name}')}"


def need(name):
    """The program's path. Without it the test is skipped, which in CI is a failure."""
    import pytest  # here, because the benchmarks use `find` without pytest

    leave_out_if_quick()
    return find(name) or pytest.skip(how_to_get(name))


def leave_out_if_quick():
    import pytest

    if quick:
        pytest.skip(LEFT_OUT)
