"""The senders that webhookd is compared with. Each is a program: `fill`, then `work`.

The task queues run in environments of their own, so this file uses the standard library only.
They sign the stored bytes and keep no log of attempts, which is less work than webhookd does.
"""

import hashlib
import hmac
import os
from pathlib import Path

IN_FLIGHT = int(os.environ.get("BENCH_IN_FLIGHT", 64))
SECRET = "benchmark"
URL = os.environ.get("BENCH_URL", "")
STORE = os.environ.get("BENCH_STORE", "")


def bodies() -> list[bytes]:
    return Path(os.environ["BENCH_EVENTS"]).read_bytes().splitlines()


def headers(body: bytes, delivery: object) -> dict[str, str]:
    return {
        "Content-Type": "application/json",
        "X-Hermes-Delivery": str(delivery),
        "X-Hermes-Signature-256": "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest(),
    }
