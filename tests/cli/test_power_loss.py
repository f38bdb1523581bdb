"""Nothing is acknowledged before it is on disk, as the order of a process's system calls shows.

A power cut keeps what was synced. So at each acknowledgement the event must have been written, and every
change that the commit depends on must have been synced since.
"""

import os
import re
import signal
import sys

import httpx
import pytest

from tests.support.programs import need
from tests.support.project import Process
from tests.support.waiting import eventually
from tests.web.served import bearer, own_token
from webhookd import spool

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs strace")]

PROGRAM = """
import os, sys
from sqlalchemy import Pool, event
import webhookd
from webhookd.__main__ import main

def turn_down(connection, *_):
    connection.execute("PRAGMA synchronous = " + os.environ["SYNCHRONOUS"])

if os.environ["SYNCHRONOUS"]:
    event.listen(Pool, "checkout", turn_down)
with webhookd.Outbox.from_config() as outbox:
    outbox.emit("ping", {"mark": "mark-library"})
    os.write(1, b"emit returned")
sys.argv[1:] = ["emit", "ping", "--data", '{"mark": "mark-command"}', "--json"]
main()
sys.argv[1:] = ["serve", "--listen", "127.0.0.1:0"]
main()
"""
CALLS = "write,writev,pwrite64,sendto,sendmsg,fsync,fdatasync,unlink,unlinkat"
ACKNOWLEDGEMENTS = {
    "mark-library": r"write\(1<.*emit returned",
    "mark-command": r"write\(1<.*deliveries",
    "mark-http": r"\w+\(\d+<(socket|TCP).*HTTP/1.1 202",
    "mark-spool": r"unlink\w*\(.*/spool/[^/]*\.json",
}


def calls(trace):
    """In order. A sync counts from when it has returned, and any other call from when it began."""
    syncing = {}
    for line in trace.splitlines():
        thread, call = line.split(None, 1)
        if re.match(r"f(data)?sync\(.*<unfinished", call):
            syncing[thread] = call
        elif thread in syncing:
            yield syncing.pop(thread)
        else:
            yield call


def is_durable(before, mark, file, journal):
    """Whether the calls `before` an acknowledgement hold every step of a commit, in order."""
    path, folder = re.escape(str(file)), re.escape(str(file.parent))
    if journal == "wal":
        steps = [rf"pwrite64\(\d+<{path}-wal>.*{mark}", rf"f(data)?sync\(\d+<{path}-wal>"]
    else:  # Deleting the journal is what commits, and that is on disk once its folder is.
        steps = [
            rf"pwrite64\(\d+<{path}>.*{mark}",
            rf"f(data)?sync\(\d+<{path}>",
            rf'unlink\w*\(.*"{path}-journal"',
        ]
    rest = iter(before)
    if not all(any(re.match(step, call) for call in rest) for step in steps):
        return False
    if journal == "wal":
        return True
    # The next transaction syncs the folder as well, which must not be taken for this one's doing.
    following = next((call for call in rest if str(file.parent) in call), "")
    return bool(re.match(rf"f(data)?sync\(\d+<{folder}>", following))


@pytest.mark.parametrize(
    ("journal", "synchronous", "durable"),
    [("wal", "", True), ("delete", "", True), ("wal", "NORMAL", False), ("delete", "FULL", False)],
)
def test_every_acknowledgement_follows_the_sync_of_its_commit(
    project, receiver, journal, synchronous, durable
):
    file, trace = project.path.resolve() / "data" / "outbox.db", project.path / "trace"
    file.parent.mkdir()
    entry = {"name": "ci", "url": receiver.url, "events": "ping"}
    project.configure(entry, database=f"sqlite:///{file}?journal={journal}")
    strace = [need("strace"), "-f", "--seccomp-bpf", "-y", "-s", "4200", "-e", f"trace={CALLS}", "-o", trace]
    environment = os.environ | {"SYNCHRONOUS": synchronous}
    command = [*strace, sys.executable, "-c", PROGRAM]
    process = Process(
        command, project.path / "log", cwd=project.path, env=environment, start_new_session=True
    )
    try:
        process.wait_for("worker started", timeout=90)
        url = re.search(r"API at (\S+)", process.output)[1]
        event = {"hook_event_name": "ping", "extra": {"mark": "mark-http"}}
        token = bearer(own_token(process))
        assert httpx.post(f"{url}/v1/events", json=event, headers=token, trust_env=False).status_code == 202
        assert spool.write(project.state_dir / "spool", event | {"extra": {"mark": "mark-spool"}}, via="hook")
        receiver.wait_for(4)
        eventually(lambda: not spool.has_waiting(project.state_dir / "spool"))
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(30)

    found, verdicts = list(calls(trace.read_text(errors="replace"))), {}
    for mark, pattern in ACKNOWLEDGEMENTS.items():
        place = next(place for place, call in enumerate(found) if re.match(pattern, call))
        assert any(str(file) in call and mark in call for call in found[:place])
        verdicts[mark] = is_durable(found[:place], mark, file, journal)
    assert verdicts == dict.fromkeys(ACKNOWLEDGEMENTS, durable)
