"""Keep what this version stores, for later versions to open: `python -m tests.stored.make`.

Run it once for each release that changes a stored format. Never change what an earlier release left here.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.stored import story
from tests.stored.story import KEY, MADE_AT, SETTINGS, TENANT_SETTINGS, TURN
from tests.support.postgres import ThrowawayServer
from tests.support.programs import find
from tests.support.project import Project
from tests.support.receiver import HANG, Receiver, Reply
from tests.support.rig import Rig
from webhookd import __version__, spool
from webhookd.event import to_event
from webhookd.operations import tokens
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.links import portal_link

ENCRYPTED = {"encryption_key_env": "KEY"}


def tell_the_story(folder, **database):
    """Returns the outbox's address, and what only its users were told, such as secrets."""
    with Receiver() as receiver, Rig(Project(folder), **SETTINGS | TENANT_SETTINGS | database) as rig:
        entries = *story.endpoints(receiver.url), *story.batch_and_turn_endpoints(receiver.url)
        rig.clock.advance(MADE_AT - rig.clock.now())
        rig.project.dotenv(KEY=KEY)
        rig.configure(*entries, **ENCRYPTED)
        endpoint = deliver_to_a_tenant(rig, receiver)
        rig.configure(*entries)
        told = fail_a_batch(rig, receiver)
        leave_deliveries_in_each_state(rig, receiver)

        # No worker runs from here on.
        rig.configure(*entries, **ENCRYPTED)
        rig.emit(session="encrypted", first=6)
        rig.emit(name="pre_llm_call", user_message="Tidy up", **TURN)
        usage = {"input_tokens": 1000, "output_tokens": 20}
        rig.emit(name="post_api_request", model="stored-model", usage=usage, **TURN)
        told |= leave_tenants_a_backlog(rig, endpoint) | make_tokens(rig)
    return rig.instance.database.address, told


def order(rig, tenant, number):
    event = to_event({"hook_event_name": "order.paid", "extra": {"n": number}}, via="api")
    event.tenant = tenant
    rig.instance.accept([event])


def deliver_to_a_tenant(rig, receiver):
    fields = {"url": receiver.url, "events": ["order.*"], "headers": {"X-Shop": "tea"}, "description": "Café"}
    endpoint = tenants.create(rig.instance, "acme", fields)
    order(rig, "acme", 0)
    rig.drain()
    return endpoint


def fail_a_batch(rig, receiver):
    """It has room for one more, which must not join it."""
    receiver.script(500)
    rig.emit(2, name="line")
    rig.advance(60)
    rig.start()
    rig.wait_for_attempts(1, place=-1)
    rig.stop()
    rig.emit(name="line", first=2)
    return {"batch": receiver.requests[-1].headers["x-request-id"]}


def leave_deliveries_in_each_state(rig, receiver):
    receiver.script(Reply(200, "thanks"), 400, 500, HANG)
    before = len(receiver.requests)
    rig.emit(2, session="finished")
    rig.start()
    rig.wait_for_attempts(1, place=-1)
    rig.emit(2, session="retrying", first=2, text="naïve 🙂 \0")
    rig.wait_for_attempts(1, place=-2)
    rig.emit(session="leased", first=4, event_id="remembered")
    receiver.wait_for(before + 4)
    rig.stop(patience=0)
    rig.emit(name="on_human_input_request", first=5, request_id="r")
    rig.emit(name="unwanted")


def leave_tenants_a_backlog(rig, endpoint):
    tenants.update(rig.instance, endpoint.id, {"url": story.TENANTS_URL, "headers": {"X-Shop": "tea"}})
    rotated = tenants.rotate_secret(rig.instance, endpoint.id, "24h")
    order(rig, "acme", 1)
    newest = tenants.rotate_secret(rig.instance, endpoint.id, "24h")
    tenants.create(rig.instance, "other", {"url": story.TENANTS_URL, "enabled": False})
    order(rig, "other", 2)
    return {
        "secrets": [endpoint.secret, rotated.secret, newest.secret],
        "link": portal_link(rig.instance, "acme", "1d"),
    }


def make_tokens(rig):
    revoked = tokens.create(rig.instance, "lost", "admin")
    tokens.revoke(rig.instance, "lost")
    return {"token": tokens.create(rig.instance, "laptop", "ingest", "laptop"), "revoked": revoked}


def main():
    target, told = Path(__file__).with_name(__version__), {}
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder, ThrowawayServer() as server:
        file, told["sqlite"] = tell_the_story(Path(folder, "a"))
        shutil.copy(file, target)
        _, told["postgresql"] = tell_the_story(Path(folder, "b"), database=server.url)
        pg_dump = Path(find("initdb")).resolve().with_name("pg_dump")
        dump = subprocess.check_output([pg_dump, "--inserts", "--no-owner", server.url], text=True)
        statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
        (target / "postgres.sql").write_text("\n".join(statements) + "\n", encoding="utf-8")
    (target / "told.json").write_text(json.dumps(told, indent=2) + "\n", encoding="utf-8")
    for n in (7, 8):
        event = {
            "hook_event_name": "ping",
            "session_id": "spooled",
            "occurred_at": MADE_AT,
            "extra": {"n": n},
        }
        spool.write(target / "spool", event, via="plugin")


if __name__ == "__main__":
    main()
