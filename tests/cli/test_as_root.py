"""Commands that root runs in another user's folder leave nothing that this user cannot use."""

import json
import os
from pathlib import Path

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="it takes root")

USER = (4321, 4322)
EVENT = json.dumps({"hook_event_name": "on_session_end"})


def not_the_users(folder):
    owners = {path: path.lstat() for path in folder.rglob("*")}
    return sorted(str(path) for path, stat in owners.items() if (stat.st_uid, stat.st_gid) != USER)


@pytest.fixture
def folder(project):
    os.chown(project.path, *USER)
    return project.path


@pytest.fixture
def config(project, folder, receiver):
    def config(**settings):
        os.chown(project.configure({"name": "ci", "url": receiver.url, "events": "*"}, **settings), *USER)

    return config


def test_add_in_a_hermes_home(project, receiver):
    home = Path(os.environ["HERMES_HOME"])
    home.mkdir()
    os.chown(home, *USER)

    project.run("add", "ci", f"{receiver.origin}/a/b", "--yes")

    assert (home / "plugins" / "webhookd" / "plugin.yaml").exists() and (home / ".env").exists()
    assert not_the_users(home) == []


@pytest.mark.parametrize(
    "command",
    [
        "init --config new/deeper/webhookd.yaml",
        "add other http://127.0.0.1:9/ --no-test --config new/deeper/webhookd.yaml",
        "remove ci",
        "emit a --wait",
        "hook --config webhookd.yaml",
        "status",
        "db copy --to copy.db",
        "service --install --kind systemd",
    ],
)
def test_every_command(project, folder, config, command):
    config(autostart=False)
    project.run(*command.split(), input=EVENT, env={"HOME": folder})

    assert len(list(folder.rglob("*"))) > 2
    assert not_the_users(folder) == []


def test_an_outbox_outside_the_state_folder(project, folder, config):
    config(database="sqlite:///mine.db")
    project.run("emit", "a")

    assert (folder / "mine.db").exists() and not_the_users(folder) == []


def test_a_running_worker(project, folder, config):
    config()
    project.start("run").wait_for("worker started")

    assert (project.state_dir / "spool").stat().st_uid == USER[0]
    eventually(lambda: not_the_users(folder) == [])


def test_what_was_roots_before_and_what_a_link_leads_to_stay_roots(project, folder, config, tmp_path):
    config()
    project.run("emit", "a")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (private := elsewhere / "private").touch()
    (project.state_dir / "folder").symlink_to(elsewhere)
    (project.state_dir / "file").symlink_to(private)
    (project.state_dir / "hard").hardlink_to(private)
    os.chown(project.config_path, 0, 0)

    project.run("add", "other", "http://127.0.0.1:9/", "--no-test")

    assert [path.stat().st_uid for path in (elsewhere, private, project.config_path)] == [0, 0, 0]
