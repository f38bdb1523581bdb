"""The files in tests/samples, and made-up secrets."""

import json
import os
from base64 import b64encode
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
EVENTS_FILE = SAMPLES / "hermes-events.jsonl"


def sample_events():
    """Events recorded from a real Hermes, as fresh dicts."""
    return [json.loads(line) for line in EVENTS_FILE.read_bytes().splitlines() if line.strip()]


def sample_event(name):
    """The first recorded event of that name."""
    return next(event for event in sample_events() if event["hook_event_name"] == name)


def sample_config(name):
    """The text of a sample config, such as `three-uses`."""
    return (SAMPLES / "configs" / f"{name}.yaml").read_text(encoding="utf-8")


def new_secret():
    """A random secret as Standard Webhooks writes one. It also serves as an encryption key."""
    return "whsec_" + b64encode(os.urandom(32)).decode()
