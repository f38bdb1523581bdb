"""An application that only emits does not import what a worker, the service or a config file needs."""

import json
import subprocess
import sys

from webhookd.formats import NAMES

UNWANTED = {
    "a web framework": ("fastapi", "starlette", "uvicorn", "pydantic", "django", "flask"),
    "a YAML parser": ("yaml", "ruamel"),
    "protobuf": ("google.protobuf", "opentelemetry"),
    "a price list": ("genai_prices",),
}
KEYS_NEEDED = {
    "apprise": {"url": "json://127.0.0.1:9/"},
    "github": {"url": "http://127.0.0.1:9/repos/a/b/dispatches", "headers": {"Authorization": "token a"}},
    "hermes": {"secret": "a-secret", "when": "extra.total > 1", "omit": "extra.card"},
    "pagerduty": {"options": {"routing_key": "r" * 32}},
    "telegram": {"url": "http://127.0.0.1:9/bot1:x/sendMessage", "options": {"chat_id": 42}},
    "template": {"template": "{{ extra.total }}"},
    "wake": {"secret": "a-secret"},
}
APPLICATION = """
import json, sys
from sqlalchemy import create_engine
from webhookd import Outbox

engine = create_engine("sqlite:///app.db")
with Outbox(database=engine, endpoints=json.load(sys.stdin), encryption_key="k" * 43) as outbox:
    alone = outbox.emit("order.paid", {"total": 2})
    with engine.begin() as connection:
        joined = outbox.emit("order.paid", {"total": 2}, connection=connection)
    outbox.emit("order.paid", tenant="acme")
print(json.dumps([list(alone.deliveries), list(joined.deliveries), list(sys.modules)]))
"""


def test_emitting_to_endpoints_of_every_format_imports_nothing_that_it_can_do_without(tmp_path):
    usual = {"url": "http://127.0.0.1:9/hook", "events": ["order.*", "summary:turn"]}
    endpoints = [usual | {"name": name, "format": name} | KEYS_NEEDED.get(name, {}) for name in NAMES]

    done = subprocess.run(
        [sys.executable, "-c", APPLICATION],
        input=json.dumps(endpoints),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    alone, joined, modules = json.loads(done.stdout)
    assert set(alone) == set(joined) == set(NAMES)
    assert [what for what, names in UNWANTED.items() if set(names) & set(modules)] == []
