"""Trouble with the service itself, and what judging health costs."""

import shutil

import pytest
from sqlalchemy import event

from tests.cli.conftest import cli  # noqa: F401
from tests.web.served import entry, in_thread
from webhookd.health.facts import gather
from webhookd.health.judge import judge
from webhookd.worker.chores import announce


def watcher(receiver):
    return {"name": "alerts", "url": receiver.url + "/alerts", "events": ["webhookd:*"]}


def told(rig):
    return [row.event.removeprefix("webhookd:") for row in rig.deliveries(endpoint="alerts")]


@pytest.fixture
def full_disk(monkeypatch):
    real = shutil.disk_usage
    return lambda: monkeypatch.setattr(shutil, "disk_usage", lambda path: real(path)._replace(free=0))


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_a_full_disk_is_named_in_place_of_a_missing_worker(cli, project, receiver, full_disk, command):  # noqa: F811
    project.configure(entry(receiver.url))
    cli("emit", "deploy")
    full_disk()
    said = cli(command, exits=1).stdout
    assert "the disk is full" in said and "no worker is running" not in said and "works" not in said


def test_readyz_names_a_full_disk_without_the_outboxs_address(project, receiver, full_disk):
    project.configure(entry(receiver.url))
    with in_thread(project) as client:
        assert client.get("/readyz").status_code == 200
        full_disk()
        answer = client.get("/readyz")
    assert answer.status_code == 503
    assert "the disk is full" in answer.text and str(project.path) not in answer.text


def test_an_outbox_that_was_deleted_under_the_service_is_reported(cli, project, receiver):  # noqa: F811
    project.configure(entry(receiver.url))
    with in_thread(project) as client:
        for path in project.state_dir.glob("outbox.db*"):
            path.unlink()
        client.emit()
        # The exit code depends on whether the worker has yet shown itself in the new outbox.
        printed = [cli(command, exits=None).stdout for command in ("status", "doctor")]
        for said in (client.get("/").text, *printed):
            assert "was deleted or replaced" in said


def test_a_hermes_that_is_not_capturing_turns_the_service_red_too(project, receiver):
    project.configure(entry(receiver.url), watcher(receiver))
    home = {"HERMES_HOME": project.path}
    config = project.config_path.rename(project.path / "config.yaml")
    project.start("run", "--config", config, env=home)
    (request,) = receiver.wait_for(1)
    assert request.json["hook_event_name"] == "webhookd:unhealthy"
    assert "webhookd hermes install" in request.json["extra"]["reason"]


def test_a_bad_edit_is_told_once_and_so_is_its_repair(each_rig, receiver):
    each_rig.configure({"url": receiver.url}, watcher(receiver))
    each_rig.project.write("webhookd.yaml", "hooks: [")
    each_rig.instance.refresh()
    for _ in range(2):
        announce.check(each_rig.instance)
        each_rig.advance(61)
    assert (each_rig.status().healthy, told(each_rig)) == (False, ["unhealthy"])

    each_rig.configure({"url": receiver.url}, watcher(receiver))
    announce.check(each_rig.instance)
    assert told(each_rig) == ["unhealthy", "healthy"]


def test_an_entry_that_is_fixed_is_told_to_be_up(each_rig, receiver):
    for keys in ({"secret_env": "UNSET"}, {}):
        each_rig.configure({"url": receiver.url} | keys, watcher(receiver))
        announce.check(each_rig.instance)
    assert told(each_rig) == ["endpoint_down", "endpoint_up"]


def test_a_check_that_has_nothing_new_to_tell_writes_nothing(each_rig, receiver, monkeypatch):
    each_rig.configure({"url": receiver.url, "secret_env": "UNSET"}, watcher(receiver))
    announce.check(each_rig.instance)
    each_rig.advance(61)
    monkeypatch.setattr(each_rig.instance.database, "write", lambda *_, **__: pytest.fail("it wrote"))
    announce.check(each_rig.instance)
    assert told(each_rig) == ["endpoint_down"]


def test_endpoints_that_are_well_add_no_statement_and_no_fact_to_a_judgement(each_rig, receiver):
    def cost(count):
        each_rig.configure(*({"name": f"e{n}", "url": f"{receiver.url}/{n}"} for n in range(count)))
        each_rig.emit()
        each_rig.drain()
        statements = []
        event.listen(
            each_rig.instance.database.engine, "before_cursor_execute", lambda *_: statements.append(1)
        )
        facts = gather(each_rig.instance)
        assert (facts.endpoints, judge(facts)) == ({}, [])
        return len(statements)

    assert 0 < cost(1) == cost(30)
