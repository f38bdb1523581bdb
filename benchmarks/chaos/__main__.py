import argparse
import contextlib
import os
import sys
import time

from benchmarks import chaos as package
from benchmarks import page
from benchmarks.chaos import disk
from benchmarks.chaos.report import has_held, report, tables
from benchmarks.chaos.run import Plan, chaos
from benchmarks.chaos.safeguards import REMOVALS
from benchmarks.harness import processes
from benchmarks.report import DATABASES
from tests.support import forked
from tests.support.postgres import ThrowawayServer
from tests.support.project import Project


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.chaos",
        description=package.__doc__,
        epilog="safeguards, and what happens without each:\n"
        + "\n".join(f"  {name:<16}{remove.__doc__}" for name, remove in REMOVALS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--events", type=int, default=Plan.events, help="at least (default: %(default)s)")
    parser.add_argument("--kills", type=int, default=Plan.kills, help="of workers (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=Plan.rounds, help="how often each other fault strikes")
    parser.add_argument("--tenants", type=int, default=Plan.tenants, help="a tenth of them hang or refuse")
    parser.add_argument("--minutes", type=float, default=Plan.minutes, help="wind down after this long")
    parser.add_argument("--seed", type=int, default=Plan.seed, help="fixes events and faults, not timing")
    parser.add_argument("--database", choices=DATABASES, help="only this one")
    parser.add_argument(
        "--full-disk",
        action="store_true",
        help="keep the whole database on a tmpfs, and fill that; needs root",
    )
    parser.add_argument(
        "--without",
        choices=REMOVALS,
        metavar="SAFEGUARD",
        help="take this safeguard out; the run should fail",
    )
    parser.add_argument("--write", action="store_true", help="also put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    if options.full_disk and os.geteuid() != 0:
        parser.error("--full-disk mounts a file system, so run it as root")

    forked.enable()
    verdicts = [_play(each, options) for each in ([options.database] if options.database else DATABASES)]
    return 0 if all(verdicts) else 1


def _play(database: str, options: argparse.Namespace) -> bool:
    began = time.time()
    _say(f"{DATABASES[database]}: {options.events:,} events, seed {options.seed}")
    with contextlib.ExitStack() as stack:
        project = stack.enter_context(Project(stack.enter_context(processes.scratch()) / "project"))
        own_disk = stack.enter_context(disk.mounted()) if options.full_disk else None
        server = None
        if database == "postgres":
            server = stack.enter_context(ThrowawayServer(durable=True, within=own_disk or processes.disk()))
        plan = Plan(
            options.events,
            options.kills,
            options.seed,
            options.rounds,
            options.tenants,
            disk=own_disk,
            minutes=options.minutes,
            without=options.without,
        )
        outcome = chaos(plan, project, server, _say)
        for line in report(outcome, project):
            _say(line)
    took = time.time() - began
    _say(f"It took {took:.0f} s.\n")
    if options.write:
        verdict = "The promises held" if has_held(outcome) else "**A promise was broken**"
        summary = f"{verdict} on {DATABASES[database]}, in a run of {took / 60:.0f} minutes."
        page.write(f"chaos {database}", f"{summary}\n\n{tables(outcome)}")
    return has_held(outcome)


def _say(text: str) -> None:
    print(text, flush=True)


if __name__ == "__main__":
    processes.clean_up_when_terminated()
    sys.exit(main())
