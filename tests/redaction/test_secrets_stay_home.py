"""Secrets and encrypted text, looked for in everything that webhookd writes."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing

import pytest

from tests.redaction.planted import PASSWORD, RANDOM, SECRETS
from tests.support.events import accepted, event
from tests.support.ports import free_port
from tests.support.receiver import Raw, Reply
from tests.support.rig import Rig
from tests.support.samples import new_secret, sample_events
from webhookd import ConfigError
from webhookd.outbox import schema

# They have no telling shape, so only the config can say that they are secrets.
PLACES = ("sign", "bearer", "header", "hook", "query", "login", "topic")
OWN = {f"MY_{place.upper()}": f"planted{place}words" for place in PLACES}


def files_of(project):
    """The state folder's bytes: the database, its log of recent writes, and anything else."""
    found = [path.read_bytes() for path in project.state_dir.rglob("*") if path.is_file()]
    assert any(data.startswith(b"SQLite format") for data in found)
    return b"\n".join(found)


def rows_of(rig):
    def read(connection):
        return [list(connection.execute(table.select())) for table in schema.metadata.sorted_tables]

    return repr([tuple(row) for table in rig.instance.database.read(read) for row in table]).encode()


def echo(request):
    return Reply(400, {"path": request.path, "headers": request.headers, "body": request.body.decode()})


def test_planted_secrets_appear_in_no_file_log_output_or_body(project, make_receiver):
    echoing, chat = make_receiver(echo), make_receiver(echo)
    garbling = make_receiver(lambda request: Raw(lambda to: to.sendall(f"{request.path}\r\n\r\n".encode())))
    shared = {
        "events": ["*"],
        "secret_env": "MY_SIGN",
        "headers": {"X-Api-Key": "${MY_HEADER}"},
        "retry": {"max_attempts": 1},
    }
    tail = "/hook/${MY_HOOK}?token=${MY_QUERY}"
    project.dotenv(**OWN)
    project.configure(
        shared | {"url": echoing.origin.replace("//", "//me:${MY_LOGIN}@") + tail},
        shared | {"url": garbling.origin + tail},
        shared | {"url": f"http://127.0.0.1:{free_port()}{tail}"},
        shared | {"url": chat.origin + "/${MY_TOPIC}", "format": "ntfy", "bearer_env": "MY_BEARER"},
    )
    text = "\n".join([*OWN.values(), *(frame.replace("§", secret) for frame, secret in SECRETS)])
    extra = {"result": json.dumps({"output": text}), "password": PASSWORD, "error_message": text}
    data = event("post_tool_call", extra, tool_input={"command": text}, session_id=f"s ghp_{RANDOM}")
    path = project.write("event.json", json.dumps(data))

    done = [project.run("emit", "--file", path), project.run("run", "--until-idle")]
    deliveries = project.json("deliveries")
    commands = [
        *(("show", delivery["id"], "--json") for delivery in deliveries),
        ("show", next(delivery["id"] for delivery in deliveries if delivery["last_status"])),
        ("test", "post_tool_call", "--payload-file", path),
        *((name,) for name in ("list", "doctor", "status", "deliveries")),
        ("list", "--json"),
    ]
    started = [project.start(*command) for command in commands]
    assert {process.wait(120) for process in started} <= {0, 1}
    printed = "".join([*(each.stdout + each.stderr for each in done), *(each.output for each in started)])

    assert [delivery["attempts"] for delivery in deliveries] == [1] * 4
    assert OWN["MY_HOOK"] in echoing.requests[0].path and "x-api-key" in printed, "nothing was echoed"
    planted = [*OWN.values(), RANDOM[:16], PASSWORD, "swordfish", "hunter2"]
    planted.append(b64encode(f"me:{OWN['MY_LOGIN']}".encode()).decode().rstrip("="))
    places = {
        "files": files_of(project),
        "output": (printed + json.dumps(deliveries)).encode(),
        "bodies": b"".join(request.body for request in (*echoing.requests, *garbling.requests)),
        "chat": "".join(request.json["message"] for request in chat.requests).encode(),
    }
    assert all(b"[redacted]" in data for data in places.values())
    assert [
        (place, each) for place, data in places.items() for each in planted if each.encode() in data
    ] == []


def test_the_sample_events_arrive_unchanged(rig, receiver):
    rig.configure({"url": receiver.url, "secret": new_secret(), "order": "endpoint"})
    rig.instance.accept(list(map(accepted, sample_events())))
    rig.drain()
    assert [dict(list(request.json.items())[:7]) for request in receiver.requests] == sample_events()


@pytest.mark.parametrize("encrypted", [True, False])
def test_event_text_is_in_the_database_only_without_encryption(
    project, make_receiver, database_url, encrypted
):
    receiver = make_receiver(echo)
    project.dotenv(KEY=new_secret())
    on_sqlite = database_url.startswith("sqlite")
    settings = {
        "database": None if on_sqlite else database_url,
        "encryption_key_env": "KEY" if encrypted else None,
    }
    with Rig(project, **settings) as rig:
        rig.configure({"url": receiver.url}, {"name": "picky", "url": receiver.url, "when": {"cwd": "/"}})
        keys = dict.fromkeys(("tool_name", "cwd", "profile", "event_id"), "confidential")
        rig.instance.accept([accepted(event(extra={"confidential": "confidential"}, **keys))])
        rig.drain()

        assert receiver.requests[0].json["extra"] == {"confidential": "confidential"}
        assert "confidential" in rig.attempts()[0].response
        assert rig.deliveries(event_id="confidential") == rig.deliveries() != []
        assert (b"confidential" in (files_of(project) if on_sqlite else rows_of(rig))) is not encrypted


def test_a_changed_byte_is_reported_and_not_sent(rig, project, receiver):
    project.dotenv(KEY=new_secret())
    rig.configure({"url": receiver.url}, encryption_key_env="KEY")
    rig.emit(2)
    with closing(sqlite3.connect(project.state_dir / "outbox.db")) as database, database:
        seq, payload = database.execute("SELECT seq, payload FROM webhookd_events ORDER BY seq").fetchone()
        changed = payload[:40] + bytes([payload[40] ^ 1]) + payload[41:]
        database.execute("UPDATE webhookd_events SET payload = ? WHERE seq = ?", (changed, seq))
    rig.drain()

    assert [request.json["extra"]["n"] for request in receiver.requests] == [1]
    assert rig.states() == ["failed", "delivered"]
    assert "damaged" in project.run("show", rig.deliveries()[0].id).stdout


@pytest.mark.parametrize("wrong", ["", new_secret()], ids=["missing", "wrong"])
def test_without_its_key_a_delivery_is_held_until_the_key_is_back(rig, project, receiver, wrong):
    old = new_secret()
    project.dotenv(KEY=old)
    rig.configure({"url": receiver.url}, encryption_key_env="KEY")
    rig.emit(2)
    project.dotenv(KEY=wrong)
    rig.drain()
    assert receiver.requests == []
    assert all("KEY" in delivery.held for delivery in rig.deliveries())
    assert "encrypt" in project.run("doctor", exits=1).stdout

    project.dotenv(KEY=new_secret(), OLD=old)
    rig.start()
    rig.configure({"url": receiver.url}, encryption_key_env=["KEY", "OLD"])
    assert [request.json["extra"]["n"] for request in receiver.wait_for(2)] == [0, 1]


def test_nothing_is_accepted_while_the_key_is_unset(rig, receiver):
    rig.configure({"url": receiver.url}, encryption_key_env="KEY")
    with pytest.raises(ConfigError, match="KEY is not set"):
        rig.emit()
    assert rig.deliveries() == []
