"""`serve` with no token in its config: closed to the machine's other users, and one click for its owner."""

import os
import re
import stat
import sys

import pytest

from tests.support.ports import free_port
from tests.web.served import Client, bearer, entry, routes

EVENT = {"hook_event_name": "e"}
OPEN = {"/healthz", "/readyz", "/login", "/metrics"}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")


@pytest.fixture
def stranger(project, receiver):
    port = free_port()
    project.configure(entry(receiver.url), listen=port)
    with Client(f"http://127.0.0.1:{port}") as client:
        del client.headers["Authorization"]
        yield client


def started(project, *options, **more):
    process = project.start("serve", *options, **more)
    process.wait_for("worker started")
    return process


def test_a_stranger_gets_only_health_and_metrics_and_the_link_logs_in(project, stranger, receiver):
    process = started(project)
    for method, path in routes():
        if not path.startswith("/portal/") and path not in OPEN:
            assert stranger.request(method, path, json=EVENT).status_code == 401, path
    assert {stranger.get(path).status_code for path in OPEN} == {200}
    assert stranger.get("/metrics", headers={"Host": "site.example"}).status_code == 403
    for guess in ("", "whk_" + "0" * 64, "é"):
        assert "set-cookie" not in stranger.get("/login", params={"token": guess}).headers
        assert stranger.post("/login", data={"token": guess}).status_code == 401

    token = (project.state_dir / "token").read_text().strip()
    link = re.search(r"http\S+token=\S+", process.output)[0]
    assert stranger.get(link).headers["location"] == "/"
    assert stranger.get("/v1/deliveries").json()["deliveries"] == []
    assert stranger.as_stranger("POST", "/v1/events", json=EVENT, headers=bearer(token)).status_code == 202
    receiver.wait_for(1)

    process.stop()
    assert link in started(project).output
    assert stranger.get("/").status_code == 200


@posix
@pytest.mark.parametrize(("content", "mode"), [("whk_" + "0" * 64, 0o644), ("", 0o600), ("\n", 0o600)])
def test_a_token_that_others_could_know_is_replaced(project, stranger, content, mode):
    file = project.write(".webhookd/webhookd/token", content)
    file.chmod(mode)
    started(project)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for token, status in ((content.strip() or "x", 401), (file.read_text().strip(), 200)):
        assert stranger.get("/v1/status", headers=bearer(token)).status_code == status


def test_a_log_that_is_collected_names_the_file_and_not_the_token(project, stranger):
    output = started(project, "--log-format", "json").output
    file = project.state_dir / "token"
    assert (file.name in output, file.read_text().strip() in output) == (True, False)


@posix
def test_the_link_is_printed_only_where_other_users_cannot_read_it(project, stranger):
    process = started(project)
    assert ("token=" in process.output, process.log.stat().st_mode & 0o077) == (True, 0)
    process.stop()

    journal = project.write("../project-1.log", "").stat()  # systemd names its stream in this way.
    process = started(project, env={"JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}"})
    assert "token=" not in process.output


def test_the_first_stored_token_closes_metrics_and_leaves_the_owner_in(project, stranger):
    project.run("token", "create", "grafana", "--scope", "read")
    link = re.search(r"http\S+token=\S+", started(project).output)[0]
    assert stranger.get("/metrics").status_code == 401
    assert stranger.get(link, follow_redirects=True).status_code == 200


def test_token_env_takes_its_place(project, stranger):
    started(project).stop()
    old = (project.state_dir / "token").read_text().strip()
    project.configure(listen=stranger.base_url.port, token_env="TOKEN")
    assert "token=" not in started(project, env={"TOKEN": "the-operators-own-token"}).output
    assert stranger.get("/v1/status", headers=bearer(old)).status_code == 401
    assert "set-cookie" not in stranger.get("/login", params={"token": old}).headers


@posix
@pytest.mark.parametrize("settings", [{}, {"database": "events.db"}], ids=str)
def test_no_file_that_is_made_can_be_read_by_other_users(project, receiver, settings):
    """The state folder is there already, as a volume or a supervisor would leave it."""
    before = os.umask(0o022)
    try:
        project.state_dir.mkdir(parents=True)
        project.configure(entry(receiver.url), listen=free_port(), **settings)
        started(project)
        project.run("emit", "e")
        receiver.wait_for(1)
    finally:
        os.umask(before)

    def readable(folder):
        for path in folder.iterdir():
            if path.stat().st_mode & 0o077:
                yield from readable(path) if path.is_dir() else [path.name]

    assert sorted(readable(project.path)) == [".gitignore", "webhookd.yaml"]
