"""What webhookd is compared with, each installed under .tools/bench on first use."""

import sys
from pathlib import Path

from benchmarks.harness.processes import program, run
from tests.support.programs import ROOT, TOOLS

OLD = "1.1.0"  # the release that this one is compared with
_OLD_COMMIT = "6dcfb1eefbae938505a04617b4ab2b8f3e5931ae"
_HOME = TOOLS / "bench"


def python_with(name: str, requirements: list[str]) -> Path:
    """The interpreter of an environment that has these packages."""
    python = _HOME / name / "bin" / "python"
    create = [sys.executable, "-m", "venv", "--clear", _HOME / name]
    _once(name, [sys.version, *requirements], create, [python, "-m", "pip", "install", *requirements])
    return python


def node_modules_with(name: str, requirements: list[str]) -> Path:
    install = [program("npm"), "install", "--no-package-lock", "--no-audit", "--prefix", _HOME / name]
    _once(name, requirements, [*install, *requirements])
    return _HOME / name / "node_modules"


def old_release() -> tuple[Path, Path]:
    """An interpreter that has the old release, and its files, from this repository's history."""
    files = _HOME / f"{OLD}-files"
    export = [program("git"), "-C", ROOT, "archive", "--output", files / "all.tar", _OLD_COMMIT]
    _once(files.name, [_OLD_COMMIT], export, ["tar", "-C", files, "-xf", files / "all.tar"])
    return python_with(OLD, [f"{files.resolve()}[postgres]"]), files


def _once(name: str, wanted: list[str], *commands: list) -> None:
    receipt = _HOME / name / "installed"
    if receipt.exists() and receipt.read_text().splitlines() == wanted:
        return
    print(f"Installing {name}", file=sys.stderr)
    receipt.parent.mkdir(parents=True, exist_ok=True)
    for command in commands:
        run(command)
    receipt.write_text("\n".join(wanted))
