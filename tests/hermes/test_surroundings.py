"""What the plugin takes from the process that it runs in, and what it does when that lets it down."""

import json
import sys
import time
from urllib.parse import urlsplit

import pytest

from tests.hermes.model import FINAL_TEXT
from tests.hermes.versions import on_both
from tests.support.waiting import eventually
from webhookd.agents.hermes import bundle, launch

pytestmark = [pytest.mark.slow, on_both]

FIRE = "invoke_hook('on_session_end', session_id='s')"


@pytest.fixture
def entry(receiver):
    return {"name": "ci", "url": receiver.url, "events": ["on_session_end"]}


@pytest.mark.parametrize("where", [".env", "shell"])
def test_the_worker_gets_libpqs_variables(home, entry, receiver, own_postgres, where):
    own_postgres.require_password("a p@ss/word")
    login = {"PGHOST": "127.0.0.1", "PGPORT": str(urlsplit(own_postgres.url).port), "PGUSER": "postgres"}
    login |= {"PGPASSWORD": "a p@ss/word", "PGSSLMODE": "disable"}
    home.configure(entry, webhookd={"database": "postgresql:///postgres"}).install()
    home.dotenv(**login if where == ".env" else {})

    home.script(FIRE, env=login if where == "shell" else {})

    receiver.wait_for(1, timeout=40)
    assert len(home.json("deliveries", env=login if where == "shell" else {})) == 1


@pytest.mark.parametrize("gone", ["python", "package"])
def test_the_user_is_told_once_that_no_worker_can_start(home, entry, receiver, gone):
    home.configure(entry).install()
    moved = [str(home.work_dir / "python")] if gone == "python" else [sys.executable, "-m", "moved_away"]
    home.write(bundle.INSTALLED, json.dumps(bundle.record(home.path) | {"command": moved}))

    turns = [home.one_shot()]
    log = home.state_dir / launch.LOG
    eventually(lambda: log.read_text() and log.stat().st_mtime < time.time() - 1)
    turns += [home.one_shot(), home.one_shot()]

    assert [turn.stdout.strip() for turn in turns] == [FINAL_TEXT] * 3
    [told] = "".join(turn.stderr for turn in turns).splitlines()
    assert "webhookd hermes install" in told and str(log) in told

    home.install()
    receiver.wait_for(3, timeout=90)


def test_an_event_has_its_sessions_folder_and_not_the_daemons(home, entry, tmp_path):
    home.configure(entry, webhookd={"autostart": False}).install().script(f"""
        from agent.runtime_cwd import set_session_cwd
        {FIRE}
        set_session_cwd({str(tmp_path)!r})
        {FIRE}
    """)

    assert [event["cwd"] for event in home.spooled()] == [str(home.work_dir), str(tmp_path)]


def test_a_gateways_event_has_the_folder_that_its_agent_works_in(make_home, entry, tmp_path):
    home = make_home(tmp_path / "hermes")  # Under pytest, the fork's gateway refuses to run in ~/.hermes.
    settings = home.gateway_settings("hello") | {"terminal": {"cwd": str(tmp_path)}}
    home.configure(entry, webhookd={"autostart": False}, **settings).install().start_gateway()

    home.wake()

    assert eventually(home.spooled, 90)[0]["cwd"] == str(tmp_path)


def test_a_config_back_end_that_exits_costs_no_event(home, entry):
    """Hermes 0.23 raises a kind of SystemExit when its remote config is out of reach."""
    home.configure(entry, webhookd={"autostart": False}).install().script(f"""
        import os, sys, hermes_cli.config as config
        class Unavailable(SystemExit): ...
        def failing_for_us(usual):
            def load():
                if "webhookd" in sys._getframe(1).f_globals["__name__"]:
                    raise Unavailable("the config service is down")
                return usual()
            return load
        config.load_config = failing_for_us(config.load_config)
        os.utime({str(home.config_path)!r})
        {FIRE}
    """)

    assert len(home.spooled()) == 1
