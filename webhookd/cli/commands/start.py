"""First steps: `init`, `secret` and `receive`."""

import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from webhookd import jsontext
from webhookd.cli.options import ConfigOption, ProfileOption
from webhookd.cli.output import one_line, print_json, quote, say, warn
from webhookd.cli.receiver import Arrival, Receiver
from webhookd.config import find_config, load_config, owner
from webhookd.config.environment import VARIABLE_NAME, Environment
from webhookd.config.locate import STANDALONE_NAME
from webhookd.errors import ConfigError, EventError, UsageError
from webhookd.signing import new_keypair, new_secret

RECEIVE_PORT = 8656
_VARIABLE = "WEBHOOK_SECRET"
_CONFIG = f"""\
# Where webhookd sends events. Edits apply within two seconds; `webhookd doctor` checks them.
hooks:
  outbound:
    - name: local
      url: http://127.0.0.1:{RECEIVE_PORT}/    # where `webhookd receive` listens
      events: ["*"]                  # or names, such as [on_session_end, post_tool_call]
      secret_env: {_VARIABLE}     # signs each request; the value is in .env
      # timeout: 10
      # retry: {{first_delay: 1s, max_delay: 1h, give_up_after: 72h}}
      # omit: [extra.conversation_history]

    # - name: chat
    #   url: "${{SLACK_WEBHOOK_URL}}"
    #   format: slack
    #   events: [on_session_end]
    #   unless: {{extra.platform: subagent}}

# webhookd:
#   database: "${{DATABASE_URL}}"      # PostgreSQL; the default is a SQLite file in .webhookd/
#   retention: {{delivered: 7d, failed: 30d}}
"""


def init(config: ConfigOption = None, profile: ProfileOption = None) -> None:
    """Write a commented webhookd.yaml and a .env with a new secret. Files that exist are left alone."""
    if profile is not None:
        raise UsageError("init writes a stand-alone config; for Hermes, run `webhookd hermes install`")
    path = (config or Path(STANDALONE_NAME)).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file, such as {path / STANDALONE_NAME}")
    dotenv = path.with_name(".env")
    owner.make_folder(path.parent)
    if not _create(path, _CONFIG, 0o666):
        say(f"{path} already exists, so nothing was written.")
        return
    say(f"Wrote {path}")
    if _create(dotenv, f"# Keep this file out of version control.\n{_VARIABLE}={new_secret()}\n", 0o600):
        say(f"Wrote {dotenv}")
    elif not Environment(dotenv).get(_VARIABLE):
        warn(f"{dotenv} exists and was left alone; add {_VARIABLE}=... to it, from `webhookd secret`")
    command = f"webhookd --config {shlex.quote(str(path))}" if config else "webhookd"
    say("\nIn one terminal:\n  ", (f"{command} receive", "bold"))
    say("In another:\n  ", (f"{command} emit on_session_end --wait", "bold"))


def secret(
    ed25519: Annotated[
        bool, typer.Option("--ed25519", help="Make a key pair for `signature: standard`.")
    ] = False,
) -> None:
    """Print a new random secret, fit for signing, for the API's token or for encryption."""
    if not ed25519:
        say(new_secret())
        return
    private, public = new_keypair()
    say(f"SIGNING_KEY={private}")
    say(f"PUBLIC_KEY={public}")


def receive(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, on 127.0.0.1.")] = RECEIVE_PORT,
    secret_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="The variable that holds the secret or public key.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print each request as a line of JSON.")] = False,
    config: ConfigOption = None,
    profile: ProfileOption = None,
) -> None:
    """Print the requests that arrive, and refuse those with a wrong signature.

    Without --secret-env, it checks with the secrets of the config's endpoints that point at it.
    """
    path = None
    try:
        path = find_config(config, profile)
    except ConfigError:
        if config or profile:
            raise
    secrets = [_named_secret(secret_env, path)] if secret_env else _configured_secrets(path, port)

    def answer(arrival: Arrival) -> int:
        (_print_json if json else _print)(arrival, checked=bool(secrets))
        return 401 if arrival.refusal else 200

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with Receiver(port, secrets, answer) as receiver, suppress(KeyboardInterrupt):
        checks = "checking signatures" if secrets else "not checking signatures (no --secret-env)"
        say(f"Listening on {receiver.url}, {checks}. Ctrl-C stops.", err=True)
        receiver.serve_forever()


def _create(path: Path, text: str, mode: int) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        return False
    owner.give(path)
    return True


def _named_secret(name: str, config_path: Path | None) -> str:
    if not VARIABLE_NAME.fullmatch(name):
        raise UsageError("--secret-env takes the name of a variable, not its value")
    beside_config = config_path and Environment(config_path.with_name(".env")).get(name)
    try:
        return beside_config or Environment(Path(".env")).require(name)
    except ValueError as error:
        raise UsageError(f"--secret-env: {error}") from None


def _configured_secrets(config_path: Path | None, port: int) -> list[str]:
    endpoints = load_config(config_path).endpoints.values() if config_path else ()
    here = [e for e in endpoints if urlsplit(e.url).netloc in (f"127.0.0.1:{port}", f"localhost:{port}")]
    return list(dict.fromkeys(endpoint.secret for endpoint in here if endpoint.secret))


def _print(arrival: Arrival, *, checked: bool) -> None:
    verdict = ("verified", "green") if checked else ("unchecked", "yellow")
    if arrival.refusal:
        verdict = (f"refused: {arrival.refusal}", "red")
    headers = arrival.headers
    body = _body(arrival)  # A request in the standard format has the event's name only there.
    kind = body.get("type") if "webhook-id" in headers and isinstance(body, dict) else None
    event = headers.get("x-hermes-event") or (kind if isinstance(kind, str) else "POST")
    delivery = headers.get("x-hermes-delivery") or headers.get("webhook-id", "")
    say((time.strftime("%H:%M:%S  "), "dim"), (one_line(event), "bold"), f"  {one_line(delivery)}  ", verdict)
    quote(arrival.body.decode(errors="replace"))


def _print_json(arrival: Arrival, *, checked: bool) -> None:
    verified = checked and not arrival.refusal
    print_json({"verified": verified, "refusal": arrival.refusal, "body": _body(arrival)}, indent=None)


def _body(arrival: Arrival) -> Any:
    try:
        return jsontext.loads(arrival.body)
    except (ValueError, EventError):
        return arrival.body.decode(errors="replace")
