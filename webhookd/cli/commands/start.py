"""First steps: `init`, `secret`, `receive` and `demo`, and the receiver that the last two run."""

import os
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from webhookd import jsontext
from webhookd.agents.hermes.examples import A_TURN, example
from webhookd.cli import application, views
from webhookd.cli.options import ConfigOption, ProfileOption
from webhookd.cli.output import one_line, print_json, quote, say, warn
from webhookd.config import find_config, load_config, owner
from webhookd.config.environment import VARIABLE_NAME, Environment
from webhookd.config.locate import STANDALONE_NAME
from webhookd.errors import ConfigError, EventError, UsageError, VerificationError, WebhookdError
from webhookd.event import MAX_BYTES, to_event
from webhookd.signing import check_signature, new_keypair, new_secret

HOST = "127.0.0.1"
_LARGEST_BODY = 4 * MAX_BYTES  # escaping can make a body larger than its event


@dataclass(frozen=True)
class Arrival:
    headers: Mapping[str, str]  # by lower-case name
    body: bytes
    refusal: str | None  # why no secret verifies it


class Receiver(ThreadingTCPServer):
    """`answer` gives the status for each arrival, one at a time. Without secrets nothing is refused."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share the port
    request_queue_size = 256

    def __init__(self, port: int, secrets: Sequence[str], answer: Callable[[Arrival], int]) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise UsageError(
                f"cannot listen on {HOST}:{port}: {error.strerror}; try another --port"
            ) from None
        self.url = f"http://{HOST}:{self.server_address[1]}/"
        self._secrets, self._answer = secrets, answer
        self._lock = threading.Lock()

    def take(self, headers: Mapping[str, str], body: bytes) -> tuple[int, str]:
        refusal = self._check(headers, body)
        with self._lock:
            status = self._answer(Arrival(headers, body, refusal))
        return status, refusal or ("ok" if status == 200 else "try again later")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a sender may hang up at any time
            super().handle_error(request, client_address)

    def _check(self, headers: Mapping[str, str], body: bytes) -> str | None:
        try:
            if self._secrets:
                check_signature(body, headers, self._secrets)
        except VerificationError as error:
            return str(error)
        return None


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.send_error(411)
        elif len(length) > 10 or int(length) > _LARGEST_BODY:
            self.send_error(413)
        else:
            self._take(self.rfile.read(int(length)))

    do_PUT = do_PATCH = do_DELETE = do_POST

    def do_GET(self) -> None:
        if "X-Webhookd-Hops" in self.headers:  # from an endpoint with `method: GET`, and not from a browser
            self._take(b"")
        else:
            self._reply(200, "This is `webhookd receive`. POST to it.")

    def log_message(self, format: str, *args: Any) -> None:
        """The default prints each path, and a path may be a secret."""

    def _take(self, body: bytes) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._reply(*self.server.take(headers, body))

    def _reply(self, status: int, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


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

    If there are none, it checks nothing. A line of --json has `verified`, `refusal` and `body`.
    """
    path = None
    try:
        path = None if application.instance() else find_config(config, profile)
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
    own = application.instance()
    config = own.config if own else load_config(config_path) if config_path else None
    endpoints = config.endpoints.values() if config else ()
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


_FAILURES = 3
_DEMO_CONFIG = """\
hooks:
  outbound:
    - name: ci
      url: {url}
      events: ["*"]
      secret_env: DEMO_SECRET
      retry: {{first_delay: 0.5s}}
"""


class _Outage:
    """Answers 503 a few times and then 200, and tells of each request."""

    def __init__(self) -> None:
        self.arrived: list[str] = []
        self._requests = 0
        self._began: float | None = None

    def answer(self, arrival: Arrival) -> int:
        self._requests += 1
        self._began = self._began or time.monotonic()
        status = 401 if arrival.refusal else 503 if self._requests <= _FAILURES else 200
        event, id = arrival.headers.get("x-hermes-event", ""), arrival.headers.get("x-hermes-delivery", "")
        if status == 200:
            if not self.arrived:
                _step("3. The receiver recovers, and the backlog follows in order.")
            self.arrived.append(event)
        say(
            (f"  {time.monotonic() - self._began:4.1f}s  {id[: views.SHORT_ID]}  ", "dim"),
            f"{event:<18}{arrival.refusal or 'signature verified'}  ",
            (f"answered {status}", "green" if status == 200 else "red"),
        )
        return status


def demo() -> None:
    """Watch an outage, retries and recovery on loopback. It needs no config and leaves nothing behind."""
    for name in ("WEBHOOKD_DATABASE", "WEBHOOKD_STATE_DIR"):  # they would point it at a real outbox
        os.environ.pop(name, None)
    secret = os.environ["DEMO_SECRET"] = new_secret()
    outage = _Outage()
    with Receiver(0, [secret], outage.answer) as receiver, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        path, config = Path(folder, "webhookd.yaml"), _DEMO_CONFIG.format(url=receiver.url)
        path.write_text(config, encoding="utf-8")
        say(("One endpoint, with a receiver that checks signatures:", "bold"))
        quote(config)
        try:
            _run_demo(path)
        finally:
            receiver.shutdown()
    if tuple(outage.arrived) != A_TURN:
        raise WebhookdError("the demo's events did not all arrive in order; the log above has the reason")
    say((f"\nAll {len(A_TURN)} arrived, signed, in order and once each.", "green"))
    say("Next: `webhookd add NAME URL` adds an endpoint of your own, and sends it a test.")


def _run_demo(path: Path) -> None:
    from webhookd.cli.running import log_only_errors, run_loop
    from webhookd.instance import Instance
    from webhookd.operations import flush, log

    log_only_errors()
    with Instance.open(path) as instance:
        _step("1. An agent's turn fires four events. Each is on disk before it goes on.")
        receipts = instance.accept([to_event(example(name), via="emit") for name in A_TURN])
        views.print_deliveries(log.deliveries(instance, log.Filter(), len(A_TURN), after=0))
        _step("2. The receiver is failing. webhookd backs off, and nothing overtakes.")
        ids = [id for receipt in receipts for id in receipt.deliveries.values()]
        finished = run_loop(flush.deliver(instance, ids))
        _step("4. The log has it all: `webhookd deliveries`")
        views.print_deliveries(finished)
        _step(f"   and `webhookd show {ids[0][: views.SHORT_ID]}`")
        views.print_attempts(log.show(instance, ids[0]).attempts)


def _step(title: str) -> None:
    say((f"\n{title}", "bold"))
