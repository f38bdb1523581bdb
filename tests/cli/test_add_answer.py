"""`webhookd add --answer`."""

import pytest

from webhookd.config import load_config
from webhookd.config.editing import yamltext

ADD = ("add", "phone", "https://ntfy.example.com/my-private-topic", "--answer", "--no-test")


@pytest.fixture
def config(isolated_environment, monkeypatch, tmp_path):
    (home := tmp_path / "hermes").mkdir()
    monkeypatch.setenv("HERMES_HOME", str(home))
    return home / "config.yaml"


@pytest.mark.parametrize(
    ("before", "approvals"),
    [
        ("model: x # mine\n", {"timeout": 600}),
        ("approvals:\r\n  timeout: 60 # mine\r\n  mode: manual\r\n", {"timeout": 600, "mode": "manual"}),
        ("approvals: {mode: manual} # mine\n", {"mode": "manual", "timeout": 600}),
        ("approvals:\n  timeout: # mine\n", {"timeout": 600}),
        ("approvals: {timeout: 3600} # mine\n", {"timeout": 3600}),
    ],
)
def test_it_says_who_can_approve_and_gives_time_to_answer(project, config, before, approvals):
    config.write_bytes(before.encode())

    said = project.run(*ADD, "--yes").stdout

    assert "Whoever can read this topic can approve" in said
    assert load_config(config).endpoints["phone"].answer
    assert (yamltext.load(config.read_text())["approvals"], " # mine" in config.read_text()) == (
        approvals,
        True,
    )


def test_hermess_timeout_is_left_alone_without_consent(project, config):
    config.write_text("approvals: {timeout: 60}\n")

    said = project.run(*ADD).stdout

    assert "hermes config set approvals.timeout 600" in said
    assert yamltext.load(config.read_text())["approvals"] == {"timeout": 60}


def test_it_says_why_the_test_has_no_buttons(project, config, receiver):
    config.write_text("model: x\n")

    said = project.run("add", "phone", f"{receiver.origin}/topic", "--set", "format=ntfy", "--answer").stdout

    assert "actions" not in receiver.requests[-1].json
    assert "The test has no buttons" in said


def test_a_restart_is_asked_for_only_when_hermes_needs_one(project, config):
    config.write_text("model: x\n")
    plain = ("https://ci.example.com/", "--no-test", "--yes")

    assert "Restart Hermes" in project.run("add", "first", *plain).stdout
    said = project.run("add", "second", *plain).stdout
    assert "Restart Hermes" not in said and "needs no restart" in said
    assert "Restart Hermes" in project.run(*ADD, "--yes").stdout


def test_a_service_with_no_buttons_is_refused_and_nothing_changes(project, config):
    config.write_text("model: x\n")

    done = project.run(
        "add", "team", "https://hooks.slack.com/services/T0/B0/abc", *ADD[3:], "--yes", exits=2
    )

    assert ("only ntfy has buttons" in done.stderr, config.read_text()) == (True, "model: x\n")
