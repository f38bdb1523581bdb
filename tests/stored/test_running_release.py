"""Processes of 1.1.0 that still run when this release opens their outbox fail loudly, and lose nothing."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from tests.stored import story
from tests.support.programs import ROOT, need
from tests.support.project import PYTHON_VARIABLES, Process
from tests.support.rig import Rig
from tests.support.waiting import eventually
from webhookd import Outbox

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

RELEASE = "6dcfb1eefbae938505a04617b4ab2b8f3e5931ae"  # 1.1.0
STORED = Path(__file__).with_name("1.1.0")

# It emits until it is ended, and prints what came of each call.
EMITTER = """
import itertools, sys, time
import sqlalchemy, webhookd

way, url = sys.argv[1:]
outbox = webhookd.Outbox.from_config("webhookd.yaml")
engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
for n in itertools.count():
    try:
        if way == "connection":
            with engine.begin() as connection:
                outbox.emit("ping", {"n": n}, session_id=way, connection=connection)
        else:
            outbox.emit("ping", {"n": n}, session_id=way)
    except sqlalchemy.exc.DBAPIError as error:  # These are for errors on the caller's connection.
        print("raised", n, repr(error.orig))
    except webhookd.OutboxError as error:
        print("raised", n, repr(error))
    else:
        print("acknowledged", n)
    time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's files, from this repository's history."""
    folder = tmp_path_factory.mktemp("release")
    export = [need("git"), "-C", ROOT, "archive", "--output", folder / "all.tar", RELEASE]
    subprocess.run([*export, "webhookd", "migrations"], check=True)
    subprocess.run(["tar", "-C", folder, "-xf", folder / "all.tar"], check=True)
    # This hides the installed release's entry points, which name modules that the old one lacks.
    (metadata := folder / "webhookd-1.1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: webhookd\nVersion: 1.1.0\n", encoding="utf-8")
    return folder


@pytest.fixture
def start_old(release, project):
    started, env = [], os.environ | PYTHON_VARIABLES | {"PYTHONPATH": str(release)}

    def start(*arguments):
        log = project.path / f"old-{len(started)}.log"
        started.append(Process([sys.executable, *arguments], log, cwd=project.path, env=env))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def calls(emitter, outcome):
    assert "Traceback" not in emitter.output, emitter.output
    whole_lines = emitter.output.split("\n")[:-1]
    return [int(line.split()[1]) for line in whole_lines if line.startswith(outcome)]


def test_what_it_acknowledged_is_delivered_and_its_later_calls_raise(
    project, database_url, receiver, start_old
):
    entry = {"name": "ci", "events": ["ping"], "url": receiver.url}
    settings = story.SETTINGS | {"database": database_url, "encryption_key_env": "KEY"}
    project.dotenv(KEY=story.KEY)
    project.configure(entry, **settings)
    worker = start_old("-m", "webhookd", "run")
    worker.wait_for("worker started")
    emitters = {way: start_old("-c", EMITTER, way, database_url) for way in ("own", "connection")}
    eventually(lambda: all(len(calls(each, "acknowledged")) >= 20 for each in emitters.values()))
    receiver.wait_for(10)
    assert not any(calls(each, "raised") for each in emitters.values())

    with Rig(project, **settings) as rig:
        rig.configure(entry)
        rig.instance.database.prepare()
        # The call after the last that has ended may have committed before the migration. No later one has.
        begun = {way: len(calls(each, ("acknowledged", "raised"))) for way, each in emitters.items()}
        # The old worker must leave in the spool what it cannot store.
        for file in (STORED / "spool").glob("*.json"):
            Path(shutil.copy(file, project.path)).replace(project.state_dir / "spool" / file.name)
        worker.wait_for("was written by a newer webhookd")
        eventually(
            lambda: all(max(calls(e, "raised"), default=0) > begun[w] + 3 for w, e in emitters.items())
        )
        rig.clock.advance(60)  # The old worker is alive, so its leases have to run out.
        rig.drain()
        assert set(rig.states()) == {"delivered"}

    sent = [(request.json["session_id"], request.json["extra"]["n"]) for request in receiver.accepted]
    first_arrivals = list(dict.fromkeys(sent))
    assert [n for session, n in first_arrivals if session == "spooled"] == [7, 8]
    for way, emitter in emitters.items():
        acknowledged = calls(emitter, "acknowledged")
        assert max(acknowledged) <= begun[way]
        assert "deadlock" not in emitter.output
        assert [n for session, n in first_arrivals if session == way] == acknowledged


def test_the_migration_lets_a_transaction_that_has_begun_to_emit_finish(project, postgres_url):
    """1.1.0 reads the time first and writes afterwards. Locks taken in another order would deadlock."""
    project.configure(database=postgres_url, **story.SETTINGS)
    with psycopg.connect(postgres_url) as connection:
        connection.execute((STORED / "postgres.sql").read_text(encoding="utf-8"))
    waiting = """SELECT FROM pg_locks JOIN pg_database ON oid = database
        WHERE NOT granted AND datname = current_database()"""

    with ThreadPoolExecutor() as threads, psycopg.connect(postgres_url) as emitting:
        emitting.execute("SELECT awake FROM webhookd_instance")
        opening = threads.submit(lambda: Outbox.from_config(project.config_path).close())
        eventually(lambda: emitting.execute(waiting).rowcount)
        emitting.execute("LOCK webhookd_deliveries, webhookd_queue IN ROW EXCLUSIVE MODE NOWAIT")
    opening.result()
