"""Leaving a systemd service. A script plays `systemd-run`, since no systemd manages the test's processes."""

import os
import sys

import pytest

from tests.hermes.test_checks import ENTRY, found
from webhookd.agents.hermes import autostart

USER = "0::/user.slice/user-1000.slice/user@1000.service/app.slice"


@pytest.fixture
def leave(home, monkeypatch):
    """Run `leave_service` in a control group, and return the command that would replace the process."""
    home.configure(ENTRY).install()
    replaced_by = []
    monkeypatch.setattr(os, "execvp", lambda _, command: replaced_by.extend(command))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home.work_dir))
    monkeypatch.setenv("PATH", str(home.path / "bin"))
    monkeypatch.setattr(autostart, "_PROBE_TIMEOUT", 60)

    def leave(group, systemd_run):
        home.write("bin/systemd-run", f"#!/bin/sh\n{systemd_run}\n").chmod(0o755)
        monkeypatch.setattr(autostart, "OWN_GROUPS", home.write("cgroup", f"{group}\n"))
        autostart.leave_service(home.state_dir)
        return replaced_by

    return leave


def test_a_worker_in_a_service_starts_afresh_in_a_scope(home, leave):
    command = leave(f"{USER}/hermes-gateway.service", f"echo {USER}/run-1.scope")

    assert command[:3] == ["systemd-run", "--user", "--scope"]
    assert command[command.index(sys.executable) + 1 :] == sys.orig_argv[1:]


@pytest.mark.parametrize("systemd_run", ["exit 1", "echo 0::/system.slice/hermes.service"])
def test_where_it_cannot_leave_it_goes_on_and_doctor_advises_a_service(home, leave, systemd_run):
    assert leave("0::/system.slice/hermes.service", systemd_run) == []
    assert "run `webhookd service --install`" in found(home, "warning")

    assert leave(f"{USER}/terminal.scope", "exit 0") == []
    assert found(home, "warning") == ""
