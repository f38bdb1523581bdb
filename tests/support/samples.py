"""The files in tests/samples."""

import json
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
