"""Start a shop, its worker and a customer's receiver: `python examples/run.py fastapi`, or `django`."""

import argparse
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

# Python's arguments for each shop's migration, its site, and the worker that sends its webhooks.
SHOPS = {
    "fastapi": [
        "-m alembic upgrade head",
        "-m uvicorn shop:app --port 8000",
        "-m webhookd run --app shop:outbox",
    ],
    "django": ["manage.py migrate -v 0", "manage.py runserver --noreload 8000", "manage.py webhookd run"],
}
RECEIVER = "-m webhookd receive --port 8656"  # It stands in for a customer's server.

WELCOME = """
Open an account at http://127.0.0.1:8000 and follow "Your webhooks".
There, add the URL http://127.0.0.1:8656/hook, which prints here what it gets.
Then place an order. Ctrl-C stops everything.
"""


def write_env(path: Path) -> None:
    """Only once, since endpoints that were stored under one key cannot be read with another."""
    if not path.exists():
        path.touch(mode=0o600)
        keys = [f"{name}={secrets.token_urlsafe(32)}\n" for name in ("WEBHOOKD_KEY", "SECRET_KEY")]
        path.write_text("".join([*keys, "SHOP_DEBUG=1\n"]))


def run_together(commands: list[str], folder: Path) -> None:
    """When one of the programs ends, stop the others. Leaving the block waits for them all."""
    with ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen([sys.executable, *command.split()], cwd=folder))
            for command in commands
        ]
        with suppress(KeyboardInterrupt):  # The terminal sends Ctrl-C to each of them too.
            while all(process.poll() is None for process in processes):
                time.sleep(0.2)
            for process in processes:
                process.terminate()
            sys.exit("One of the programs has ended, so the others were stopped. It says why above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shop", choices=SHOPS)
    shop = parser.parse_args().shop
    folder = Path(__file__).with_name(f"{shop}_shop")
    migration, site, worker = SHOPS[shop]
    write_env(folder / ".env")
    subprocess.run([sys.executable, *migration.split()], cwd=folder, check=True)
    print(WELCOME, flush=True)
    run_together([site, worker, RECEIVER], folder)


if __name__ == "__main__":
    main()
