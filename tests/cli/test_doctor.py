"""`doctor` and `status`."""

import pytest


def findings(cli, level, **options):
    return [each["message"] for each in cli.json("doctor", **options)["findings"] if each["level"] == level]


def test_a_fresh_config_has_no_problems_and_its_endpoints_are_not_contacted(cli, receiver, project):
    project.configure({"url": receiver.url, "events": "*"})
    assert cli("doctor").stdout.endswith("No problems found.\n")
    assert receiver.requests == []


def test_a_config_that_would_send_nothing_is_an_error(cli, project):
    project.write("webhookd.yaml", "hooks: {outbond: []}")
    assert "nothing is sent" in findings(cli, "error", exits=1)[0]
    assert 'did you mean "outbound"' in findings(cli, "warning", exits=1)[0]


@pytest.mark.parametrize("command", ["doctor", "status", "list", "emit a", "flush"])
def test_a_broken_config_exits_2_with_its_line(cli, project, command):
    project.write("webhookd.yaml", "hooks:\n  outbound:\n    - events: [*]\n")
    assert cli(*command.split(), exits=2).stderr.startswith("error: webhookd.yaml:3: not valid YAML")


@pytest.mark.parametrize("command", ["doctor", "status"])
def test_events_that_wait_with_no_worker_are_an_error(cli, project, ci, command):
    cli("emit", "stored")
    project.capture({"hook_event_name": "captured"})
    assert "no worker is running, with 2 waiting" in cli(command, exits=1).stdout
    cli("flush")
    assert cli.json(command)["healthy"]


@pytest.mark.parametrize("command", ["doctor", "status"])
def test_a_hermes_config_without_the_plugin_is_an_error(cli, project, ci, monkeypatch, command):
    monkeypatch.setenv("HERMES_HOME", str(project.path))
    project.config_path.rename(project.path / "config.yaml")
    assert "webhookd hermes install" in cli(command, exits=1).stdout
    assert not cli.json(command, exits=1)["healthy"]


def test_exposed_secrets_are_warned_of(cli, project, ci):
    remote = {"name": "remote", "url": "http://receiver.invalid/", "events": "a", "secret_env": "KEY"}
    project.configure(ci, remote, token_env="UNSET")
    project.dotenv(KEY="a-long-secret-1").chmod(0o644)
    plain, token, dotenv = findings(cli, "warning")
    assert plain.startswith('endpoint "remote": plain http')
    assert token.startswith("UNSET is not set") and "chmod 600" in dotenv


def test_connect_checks_each_endpoint_and_sends_no_request(cli, project, ci, receiver, make_receiver):
    dead = make_receiver()
    dead.down()
    project.configure(ci, ci | {"name": "dead", "url": dead.url})
    assert findings(cli, "error") == []
    found = {each["endpoint"]: each for each in cli.json("doctor", "--connect", exits=1)["findings"]}
    assert found["ci"]["level"] == "ok" and "connected to 127.0.0.1" in found["ci"]["message"]
    assert found["dead"]["level"] == "error" and "connection refused" in found["dead"]["message"]
    assert receiver.requests == []
