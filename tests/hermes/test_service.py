import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import need
from tests.support.project import Project
from tests.support.receiver import Reply
from tests.support.waiting import eventually


@pytest.mark.slow
def test_systemd_accepts_the_unit_of_a_project_with_an_awkward_path(tmp_path):
    project = Project(tmp_path / 'my 100% "real" $HOME')
    project.configure()

    printed = project.run("service", "--kind", "systemd").stdout
    said = project.run("service", "--kind", "systemd", "--install").stdout

    [unit] = (Path.home() / ".config" / "systemd" / "user").iterdir()
    assert unit.read_text() == printed
    assert f'run --config "{tmp_path}/my 100%% \\"real\\" $$HOME/webhookd.yaml"\n' in printed
    assert f"systemctl --user enable --now {unit.name}" in said
    checked = subprocess.run([need("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr


def test_the_launchd_agent_runs_this_webhookd_on_this_config_and_holds_no_secret(project):
    project.configure({"url": "http://127.0.0.1:9/", "events": ["a"], "secret_env": "KEY"})

    printed = project.run("service", "--kind", "launchd", "--serve", env={"KEY": "s3cret-value"}).stdout

    agent = plistlib.loads(printed.encode())
    assert agent["ProgramArguments"][0] == sys.executable
    assert agent["ProgramArguments"][-3:] == ["serve", "--config", str(project.config_path)]
    assert agent["KeepAlive"] is True
    assert "s3cret-value" not in printed


def test_the_launchd_agent_ends_by_itself_before_launchd_would_kill_it(project, receiver):
    project.configure({"url": receiver.url, "events": ["a"], "timeout": 60})
    agent = plistlib.loads(project.run("service", "--kind", "launchd").stdout.encode())
    [(name, seconds)] = agent["EnvironmentVariables"].items()
    assert 55 <= float(seconds) < 60 <= agent["ExitTimeOut"]  # launchd gives a user's agent 60 s at most

    receiver.script(Reply(200, after=120))
    project.run("emit", "a")
    worker = project.start("run", env={name: "0.1"})
    eventually(lambda: receiver.requests)

    assert worker.stop(timeout=45) == 0
    assert [each["state"] for each in project.json("deliveries")] == ["pending"]
    assert name in project.run("run", env={name: "soon"}, exits=2).stderr
