"""What redaction costs, and whether that grows in proportion to size, also on text made to stall it."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import events
from benchmarks.report import Effort, Row
from webhookd import jsontext
from webhookd.config import load_config
from webhookd.redaction import Redactor

_SAMPLES = Path(__file__).parents[1] / "tests" / "samples" / "hermes-events.jsonl"
_GROWTH = 16  # a quadratic rule would take this many times as long for each byte of the larger text
_CONFIG = {"url": "http://127.0.0.1:9/", "events": "*", "secret": "a secret of the config's own"}

# A start, and a piece to repeat. Each begins a match over and over, or begins one that never ends.
HOSTILE = {
    "token prefixes": ("", "sk-"),
    "one endless token": ("sk-", "a-"),
    "JWT starts": ("", "eyJ-"),
    "JWT parts": ("eyJ", ".eyJ"),
    "private key headers": ("", "-----BEGIN PRIVATE KEY-----"),
    "a private key of blanks": ("-----BEGIN PRIVATE KEY-----", " \n1|"),
    "URLs without a host": ("@", "://a:"),
    "at signs": ("://a:", "@"),
    "names without values": ("", "password="),
    "names within a value": ("", "token=a("),
    "names within a query": ("", "token=abcdef1&"),
    "unclosed quotes": ("", 'password=\\"'),
    "names in prose": ("", "password is "),
    "commands without a password": ("", "mysql curl login zip "),
    "pipes without sudo": ("sudo -S", "echo a |"),
    "blanks after a header": ("Authorization: Bearer", " "),
    "headers": ("", "Cookie: bearer authorization\\"),
    "the config's own secret": ("", _CONFIG["secret"]),
    "one endless name": ("", "token_"),
    "names with colons": ("", "token:"),
    "names in a sentence": ("", "token for a "),
    "names in elements": ("", "<password>"),
    "names in arguments": ("", '"token", '),
    "names in blocks": ("", "token: |\n  "),
    "blocks that hold no secret": ("", "token: |\n  x\n  "),
    "defaults": ("", "${TOKEN:-"),
    "lists of secrets": ("", "secrets:\n "),
    "authorization parameters": ("", "Authorization: a="),
    "cookies that are variables": ("", "cookie: a=${"),
    "the ends of private keys": ("", "a/path/that/is/long\n-----END PRIVATE KEY-----"),
    "the starts of private keys": ("", "private-lines/MHcCAQEE-"),
    "dashes": ("PRIVATE KEY", "-"),
    "colours": ("", "\x1b[0mtoken=a1b2c3 "),
    "escapes": ('{"', "\\npassword=abc"),
    "brackets": ("", "["),
    "backslashes": ('{"password', "\\"),
}


def measure(effort: Effort) -> Iterator[Row]:
    """Time redaction on real, ordinary and hostile events."""
    redactor = _redactor()

    def cost(bodies: list[dict[str, Any]]) -> float:
        """Microseconds of CPU for each KB, as the best of three."""
        size = sum(len(jsontext.dumps(body)) for body in bodies)
        times = []
        for _ in range(3):
            started = time.process_time()
            for body in bodies:
                redactor.payload(body)
            times.append(time.process_time() - started)
        return min(times) * 1e6 / (size / 1024)

    def costs(bodies: list[dict[str, Any]]) -> list[float]:
        return [cost(bodies) for _ in range(effort.runs)]

    samples = [json.loads(line) for line in _SAMPLES.read_bytes().splitlines()]
    source = "".join(
        path.read_text("utf-8") for path in sorted(Path(json.__file__).parents[1].glob("[a-h]*.py"))
    )
    for name, bodies in {
        "recorded Hermes events": samples * effort.count(40),
        "1 KB tool calls": list(events.events(effort.count(2000, 100))),
        "a 10 MB tool result": [events.event(0, size=effort.count(10_000_000, 100_000))],
        "a tool result of Python source": [_result(json.dumps({"content": source}))],
    }.items():
        yield Row(f"Redaction: {name}", costs(bodies), "µs/KB", at_most=50)

    size = effort.count(480_000, 160_000)
    large, growth = {}, {}
    for name, (start, piece) in HOSTILE.items():
        short, long = (_result(start + piece * (each // len(piece))) for each in (size // _GROWTH, size))
        large[name] = costs([long])
        growth[name] = [a / b for a, b in zip(large[name], costs([short] * _GROWTH), strict=True)]
    slowest, steepest = (max(table, key=lambda name: min(table[name])) for table in (large, growth))
    yield Row(
        f"Redaction: slowest of {len(HOSTILE)} hostile texts",
        large[slowest],
        "µs/KB",
        note=slowest,
        for_tuning=True,
    )
    label = f"Redaction: cost per KB at {_GROWTH} times the size, worst hostile text"
    yield Row(label, growth[steepest], "x", at_most=2, note=steepest)


def _redactor() -> Redactor:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "webhookd.yaml")
        path.write_text(json.dumps({"hooks": {"outbound": [_CONFIG]}}))
        return Redactor(load_config(path))


def _result(text: str) -> dict[str, Any]:
    return events.event(0) | {"extra": {"result": text}}
