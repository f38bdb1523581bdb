"""Whole turns of the real Hermes, with no daemon: what arrives, and that nothing of ours gets in its way."""

import json
import os
import shlex
import sqlite3
from contextlib import closing

import pytest

from tests.hermes.model import FINAL_TEXT, call
from tests.support.waiting import eventually
from webhookd import presence
from webhookd.agents.hermes import bundle, launch

pytestmark = pytest.mark.slow

EVENTS = ["post_tool_call", "on_session_end"]
ECHO = call("terminal", command="echo hello")
SECRET = "turn-secret-0123"


@pytest.fixture
def receiver(make_receiver):
    return make_receiver(strict=True, secret=SECRET)


@pytest.fixture
def entry(home, receiver):
    home.dotenv(CI_SECRET=SECRET)
    return {"name": "ci", "url": receiver.url, "events": EVENTS, "secret_env": "CI_SECRET"}


def arrived(receiver, count=2):
    return [
        request.json["hook_event_name"] for request in receiver.wait_for(count, accepted=True, timeout=90)
    ]


def worker_log(home):
    return (home.state_dir / launch.LOG).read_text()


def test_a_one_shot_turn_arrives_once_in_order_and_as_a_shell_hook_sees_it(home, entry, receiver):
    piped = home.work_dir / "piped"
    record = shlex.join(["sh", "-c", f"cat >> {shlex.quote(str(piped))}; echo >> {shlex.quote(str(piped))}"])
    home.configure(entry, hooks={name: [{"command": record}] for name in EVENTS}, hooks_auto_accept=True)
    home.run("hermes", "install", "--yes")

    home.turn(ECHO)

    assert arrived(receiver) == EVENTS
    assert [(each.state, each.attempts) for each in home.settled()] == [("delivered", 1)] * 2
    assert (len(receiver.requests), receiver.objections) == (2, [])
    for request, line in zip(receiver.requests, piped.read_text().splitlines(), strict=True):
        first = dict(list(request.json.items())[:7])
        assert first.pop("profile") == "default"  # the shell hooks of 0.19.0 lack it
        assert json.dumps(first) == json.dumps(json.loads(line))  # as text, so that order counts


def test_events_arrive_when_the_receiver_is_back_with_nobody_running_a_command(home, entry, receiver):
    receiver.down()
    home.configure(entry).install().turn(ECHO)
    eventually(lambda: any(each.attempts for each in home.deliveries()), 90)

    receiver.up()

    assert arrived(receiver) == EVENTS


def test_two_profiles_sign_with_their_own_value_and_send_only_their_own_events(
    home, make_home, make_receiver
):
    profiles = {"default": home, "coder": make_home(home.path / "profiles" / "coder")}
    receivers = {name: make_receiver(strict=True, secret=f"{name}-secret-0123") for name in profiles}
    for name, profile in profiles.items():
        profile.configure({"name": "ci", "url": receivers[name].url, "events": EVENTS, "secret_env": "KEY"})
    home.dotenv(KEY="default-secret-0123")
    profiles["coder"].dotenv(KEY="coder-secret-0123")
    home.run("hermes", "install", "--yes", "--all-profiles")

    for name in profiles:
        home.turn(ECHO, "-p", name, env={"KEY": "the-shells-value"})

    for name, profile in profiles.items():
        assert arrived(receivers[name]) == EVENTS
        assert len(profile.settled()) == 2
    for name, receiver in receivers.items():
        assert [(request.json["profile"], request.status) for request in receiver.requests] == [
            (name, 200)
        ] * 2


def test_with_webhookd_gone_the_turn_finishes_and_its_events_keep(home, entry, receiver):
    home.configure(entry).install()
    record = bundle.record(home.path) | {"command": [str(home.path / "removed-venv" / "python")]}
    home.write(bundle.INSTALLED, json.dumps(record))
    assert home.script("import importlib.util as u; print(u.find_spec('webhookd'))") == "None\n"

    done = home.one_shot(ECHO)

    assert (done.returncode, done.stdout.strip()) == (0, FINAL_TEXT)
    [told] = done.stderr.splitlines()
    assert told.startswith("webhookd cannot start its worker, so events are kept but not sent")
    assert "could not start a worker" in worker_log(home)
    assert "cannot start a worker" in home.run("doctor", exits=1).stdout
    home.run("flush")
    assert arrived(receiver) == EVENTS


def test_with_the_database_locked_the_turn_finishes_and_its_events_follow(home, entry, receiver):
    home.configure(entry).install().run("db", "upgrade")

    with closing(sqlite3.connect(home.state_dir / "outbox.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        home.turn(ECHO)
        eventually(lambda: presence.anyone_alive(home.state_dir) or worker_log(home), 90)
        assert len(home.spooled()) == 2

    assert arrived(receiver) == EVENTS


def test_with_the_config_broken_the_turn_finishes_and_its_events_follow_the_repair(home, entry, receiver):
    good = home.configure(entry).install().load()
    home.save(good | {"webhookd": {"retention": "for ever"}})

    home.turn(ECHO)
    eventually(lambda: "retention" in worker_log(home), 90)
    assert len(home.spooled()) == 2
    home.save(good)

    assert arrived(receiver) == EVENTS


def test_a_config_that_stops_being_yaml_under_a_running_hermes_loses_no_event(home, entry, receiver):
    good = home.configure(entry).install().load()

    home.script(f"""
        import contextlib, io, logging
        logging.disable()
        open({str(home.config_path)!r}, "a").write("oops: [")
        with contextlib.redirect_stderr(io.StringIO()):  # Hermes's own complaint
            invoke_hook("on_session_end", session_id="s")
    """)
    home.save(good)

    assert arrived(receiver, 1) == ["on_session_end"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_with_the_disk_full_the_turn_finishes_and_what_was_written_is_delivered(home, entry, receiver):
    entry["events"] = ["on_session_start", *EVENTS]
    home.configure(entry, webhookd={"autostart": False}).install()
    tally = home.spool_dir / "tally"  # each event begins with a write to it

    home.turn(call("terminal", command=shlex.join(["ln", "-sf", "/dev/full", str(tally)])))

    tally.unlink()
    assert home.spool_summary().dropped == 2
    assert "disk may have been full" in home.run("doctor", exits=None).stdout
    home.run("flush", exits=None)
    assert arrived(receiver, 1) == ["on_session_start"]


def test_a_cron_job_is_captured(home, entry, receiver):
    home.configure(entry).install()

    printed = home.script("""
        from cron.jobs import create_job
        from cron.scheduler import run_job
        print(run_job(create_job("hello", "every 1h"))[0])
    """)

    assert printed.split()[-1] == "True"
    assert arrived(receiver, 1) == ["on_session_end"]
    assert receiver.requests[0].json["extra"]["platform"] == "cron"
