"""The worker that starts by itself: how many there are, what it is given, and when it ends."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.project import Process
from tests.support.waiting import eventually
from webhookd import presence
from webhookd.agents.hermes import control, launch

EVENT = {"hook_event_name": "on_session_end"}


@pytest.fixture
def entry(receiver):
    return {"name": "ci", "url": receiver.url, "events": ["on_session_end"]}


def workers(home):
    """The live worker processes of this home."""
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if str(home.config_path) in (each.info["cmdline"] or ())
    ]


def brief_worker(home, prelude=""):
    """An autostarted worker that does not linger."""
    code = f"""
import pathlib
from webhookd.agents.hermes import autostart
autostart.LINGER = 0.1
{prelude}
autostart.run(pathlib.Path({str(home.config_path)!r}))
"""
    return home.adopt(Process([sys.executable, "-c", code], home.work_dir / "worker.log"))


def test_hooks_at_the_same_moment_start_one_worker_and_stop_ends_it(home, entry, receiver):
    home.configure(entry).install()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: home.run("hook", input=json.dumps(EVENT)), range(6)))

    receiver.wait_for(6, timeout=90)
    eventually(lambda: len(workers(home)) == 1)
    assert "hook" in home.json("status")["last_captured"]
    assert "Stopped" in home.run("stop").stdout
    eventually(lambda: not workers(home))
    assert "No autostarted worker" in home.run("stop").stdout


@pytest.mark.slow
def test_the_worker_gets_the_variables_that_the_config_names_and_no_others(home, entry, make_receiver):
    receiver = make_receiver(strict=True, secret="from-the-shell")
    home.configure(entry | {"url": receiver.url, "secret_env": "CI_SECRET"}).install()
    home.dotenv(OPENAI_API_KEY="the-agents-own")
    shell = {"CI_SECRET": "from-the-shell", "OTHER_TOKEN": "x", "PYTHONPATH": str(home.work_dir)}

    home.script("invoke_hook('on_session_end')", env=shell)

    receiver.wait_for(1, accepted=True, timeout=90)
    [worker] = workers(home)
    assert not {"OPENAI_API_KEY", "OTHER_TOKEN", "PYTHONPATH"} & set(worker.environ())
    assert "NO_PROXY" in worker.environ()


@pytest.mark.slow
def test_none_is_started_beside_a_live_worker_or_with_autostart_off(home, entry):
    with presence.present(home.configure(entry).install().state_dir, 1):
        home.script("invoke_hook('on_session_end')")
    home.configure(entry, webhookd={"autostart": False}).install().script("invoke_hook('on_session_end')")

    assert len(home.spooled()) == 2
    assert not (home.state_dir / launch.LOG).exists()


def test_a_shell_hook_learns_that_autostart_is_off_and_nothing_is_sent(home, entry, receiver):
    home.configure(entry, webhookd={"autostart": False}).run("hook", input=json.dumps(EVENT))
    eventually(lambda: not control.is_autostarted(home.state_dir) and not workers(home), 90)

    home.run("hook", input=json.dumps(EVENT))

    assert not control.is_autostarted(home.state_dir)
    assert (len(home.spooled()), receiver.requests) == (2, [])


@pytest.mark.slow
def test_it_stays_for_a_retry_then_exits_and_leaves_no_reason_to_start_another(home, entry, receiver):
    receiver.script(500)
    home.configure(entry).capture(EVENT, via="plugin")

    assert brief_worker(home).wait(90) == 0

    assert [request.status for request in receiver.requests] == [500, 200]
    assert not launch.may_have_backlog(str(home.state_dir))


@pytest.mark.slow
def test_a_held_delivery_does_not_keep_it_but_goes_when_hermes_starts_after_the_fix(home, entry, receiver):
    home.configure(entry | {"secret_env": "LATE"}).install().capture(EVENT, via="plugin")
    assert brief_worker(home).wait(90) == 0
    assert receiver.requests == []

    home.dotenv(LATE="set-at-last")
    home.script("")

    assert "x-hermes-signature-256" in receiver.wait_for(1, timeout=90)[0].headers


@pytest.mark.slow
def test_it_stays_for_a_session_to_go_idle_and_for_a_timed_pause_to_end(home, entry, receiver):
    home.configure(entry | {"events": ["summary:session"]}, webhookd={"session_idle_after": "2s"})
    home.run("pause", entry["name"], "--for", "5s")
    home.capture(EVENT | {"session_id": "s", "extra": {"turn_id": "t"}}, via="plugin")

    assert brief_worker(home).wait(90) == 0

    assert [request.json["hook_event_name"] for request in receiver.requests] == ["summary:session"]


def test_an_event_written_as_it_leaves_is_not_stranded(home, entry, receiver):
    home.configure(entry)
    last_moment = f"""
look, late = autostart.has_backlog, [{EVENT}]
def write_and_look(instance):
    while late:
        autostart.spool.write(instance.config.spool_dir, late.pop(), via="plugin")
    return look(instance)
autostart.has_backlog = write_and_look
"""

    assert brief_worker(home, last_moment).wait(90) == 0

    assert len(receiver.requests) == 1


def test_install_replaces_the_worker_without_stalling_its_backlog(home, entry, receiver):
    receiver.down()
    home.configure(entry).install().run("hook", input=json.dumps(EVENT))
    eventually(lambda: not home.spooled(), 90)
    [before] = workers(home)

    home.install()
    receiver.up()

    receiver.wait_for(1, timeout=90)
    assert before not in workers(home)


def test_it_ends_when_its_state_folder_is_removed(home, entry, receiver):
    home.configure(entry).run("hook", input=json.dumps(EVENT))
    home.settled()
    assert control.is_autostarted(home.state_dir)

    # The worker writes into the folder, so it is moved away first, in one step.
    shutil.rmtree(home.state_dir.rename(home.state_dir.with_name("removed")))

    eventually(lambda: not workers(home), 60)


def test_the_log_is_capped_and_keeps_its_end(tmp_path):
    (tmp_path / launch.LOG).write_bytes(b"x" * 3 * launch.MAX_LOG_BYTES + b"the end")

    launch.cap_log(str(tmp_path))

    older = (tmp_path / f"{launch.LOG}.1").read_bytes()
    assert ((tmp_path / launch.LOG).stat().st_size, len(older)) == (0, launch.MAX_LOG_BYTES)
    assert older.endswith(b"the end")
