"""The `webhookd` command."""

import sys


def main() -> int:
    try:
        return _run(sys.argv[1:])
    finally:
        if owner := sys.modules.get("webhookd.config.owner"):  # `--help` need not wait for it to load
            owner.give_state()


def _run(arguments: list[str]) -> int:
    shared = []
    while arguments and arguments[0].partition("=")[0] in ("--config", "--profile", "--app"):
        width = 1 if "=" in arguments[0] else 2
        shared += arguments[:width]
        del arguments[:width]

    # A shell hook runs once per agent event, so it must not wait for the rest of the command line to load.
    if arguments[:1] == ["hook"] and not any(each.startswith("--app") for each in shared + arguments):
        from webhookd.agents.hermes.hook import main as hook

        hook(shared + arguments[1:])
        return 0

    from webhookd.cli.app import run

    return run(arguments, shared)


if __name__ == "__main__":
    sys.exit(main())
