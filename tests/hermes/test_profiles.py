"""What `hermes profile rename` and `create --clone-all` do to a backlog."""

import json
import shutil

import pytest

from tests.hermes.versions import on_both
from tests.support.waiting import eventually
from webhookd.agents.hermes import control


@pytest.fixture
def entry(receiver):
    return {"name": "ci", "url": receiver.url, "events": ["on_session_end"]}


@pytest.fixture
def profile(home, make_home):
    return lambda name: make_home(home.path / "profiles" / name)


@pytest.fixture(params=["this version", "1.1.0"])
def as_written_by(request):
    """The state folder of 1.1.0 differs in having no record of its profile."""
    return lambda home: request.param == "1.1.0" and (home.state_dir / "profile.json").unlink(missing_ok=True)


def with_backlog(home, entry, **settings):
    """One event in the outbox, and one in the spool."""
    home.configure(entry, webhookd={"autostart": False} | settings).install()
    home.run("emit", "--file", "-", input=event("stored"))
    home.run("hook", input=event("spooled"))
    return home


def event(session):
    return json.dumps({"hook_event_name": "on_session_end", "session_id": session})


def sessions(receiver):
    return sorted(request.json["session_id"] for request in receiver.accepted)


def clone(source, name, profile):
    shutil.copytree(source.path, source.path.with_name(name), symlinks=True)
    return profile(name)


def rename(source, name, profile):
    source.path.rename(source.path.with_name(name))
    return profile(name)


@on_both
def test_a_real_clone_repeats_nothing_and_a_real_rename_goes_on(home, profile, entry, receiver):
    with_backlog(profile("work"), entry)
    home.configure()
    for command in ("create twin --clone-all --clone-from work --no-alias", "rename work job"):
        hermes = home.start_hermes("profile", *command.split())
        assert hermes.wait(90) == 0, hermes.output

    profile("twin").turn()
    profile("twin").run("flush")
    assert [request.json["profile"] for request in receiver.requests] == ["twin"]

    profile("job").run("flush")
    assert sorted(request.json["session_id"] for request in receiver.requests[1:]) == ["spooled", "stored"]


@pytest.mark.parametrize("shared", [False, True], ids=["sqlite", "postgres"])
def test_a_rename_goes_on_even_if_the_old_name_is_used_again(
    profile, entry, receiver, as_written_by, shared, request
):
    settings = {"database": request.getfixturevalue("postgres_url")} if shared else {}
    as_written_by(work := with_backlog(profile("work"), entry, **settings))
    job = rename(work, "job", profile)
    profile("work").configure(entry).install().run("flush")

    assert job.json("status", exits=None)["instance"] == "job"
    rename(job, "career", profile).run("flush")

    assert sessions(receiver) == ["spooled", "stored"]


@pytest.mark.parametrize("settings", [{}, {"database": "events.db"}], ids=["usual", "beside the config"])
def test_a_clone_sends_only_its_own_events(profile, entry, receiver, as_written_by, settings):
    as_written_by(work := with_backlog(profile("work"), entry, **settings))
    twin = clone(work, "twin", profile)

    twin.run("hook", input=event("own"))
    twin.run("flush")

    assert sessions(receiver) == ["own"]
    assert len(twin.json("deliveries")) == 1
    assert twin.json("status")["findings"] == []
    assert [path.name for path in twin.state_dir.parent.iterdir()] == ["config"]
    work.run("flush")
    assert sessions(receiver) == ["own", "spooled", "stored"]


def test_a_clone_repeats_nothing_though_its_config_names_the_instance(profile, entry, receiver):
    clone(with_backlog(profile("work"), entry, instance="agent"), "twin", profile).run("flush")

    assert receiver.requests == []


def test_a_clone_repeats_nothing_though_it_takes_the_originals_name(profile, entry, receiver):
    work = with_backlog(profile("work"), entry)
    twin = clone(work, "twin", profile)
    rename(work, "old", profile)

    rename(twin, "work", profile).run("flush")

    assert receiver.requests == []


def test_a_clone_of_a_profile_that_has_only_a_spool_repeats_nothing(profile, entry, receiver):
    work = profile("work").configure(entry, webhookd={"autostart": False}).install()
    work.run("hook", input=event("spooled"))

    clone(work, "twin", profile).run("flush")
    assert receiver.requests == []

    work.run("flush")
    assert sessions(receiver) == ["spooled"]


def test_a_clone_keeps_out_of_the_originals_server(profile, entry, receiver, as_written_by, postgres_url):
    as_written_by(work := with_backlog(profile("work"), entry, database=postgres_url))

    refused = clone(work, "twin", profile).run("flush", exits=None)

    assert 'belongs to instance "work"' in refused.stderr
    assert receiver.requests == []


def test_a_clone_keeps_out_of_a_state_folder_that_is_only_linked(profile, entry, receiver, tmp_path):
    work = with_backlog(profile("work"), entry)
    work.state_dir.parent.symlink_to(shutil.move(work.state_dir.parent, tmp_path / "disk"))

    assert 'belongs to instance "work"' in clone(work, "twin", profile).run("flush", exits=None).stderr

    work.run("flush")
    assert sessions(receiver) == ["spooled", "stored"]


def test_a_backlog_whose_original_is_gone_is_set_aside_and_can_still_be_sent(profile, entry, receiver):
    work = with_backlog(profile("work"), entry)
    twin = clone(work, "twin", profile)
    shutil.rmtree(work.path)

    said = twin.run("flush").stderr
    assert receiver.requests == []

    [aside] = twin.state_dir.parent.glob("copied-*")
    assert f"WEBHOOKD_STATE_DIR={aside}" in said
    twin.run("flush", env={"WEBHOOKD_STATE_DIR": aside})
    assert sessions(receiver) == ["spooled", "stored"]


def test_a_restored_home_keeps_its_backlog(
    home, profile, make_home, entry, receiver, as_written_by, tmp_path
):
    as_written_by(work := with_backlog(profile("work"), entry))
    clone(work, "twin", profile)
    shutil.copytree(home.path, tmp_path / "restored")

    for name in ("twin", "work"):
        make_home(tmp_path / "restored" / "profiles" / name).run("flush")

    assert sessions(receiver) == ["spooled", "stored"]


@pytest.mark.parametrize("command", [None, "run", "serve --listen 127.0.0.1:0"])
def test_a_rename_under_a_running_worker_strands_nothing(profile, entry, receiver, command):
    receiver.down()
    work = profile("work").configure(entry).install()
    if command:
        worker = work.start(*command.split())
        eventually(lambda: work.json("status", exits=None)["workers"], 90)
    work.run("hook", input=event("before"))
    eventually(lambda: not work.spooled(), 90)

    job = rename(work, "job", profile)
    receiver.up()

    eventually(lambda: sessions(receiver) == ["before"], 60)
    eventually(lambda: control.is_autostarted(job.state_dir), 60)  # The old worker may have sent it.
    assert not work.path.exists()
    if command:
        assert worker.wait(60) != 0
        assert str(job.path) in worker.output


@on_both
def test_a_hermes_that_runs_through_a_rename_loses_no_event(profile, entry, receiver):
    work = profile("work").configure(entry).install()

    work.script(f"""
        import os
        os.rename({str(work.path)!r}, {str(work.path.with_name("job"))!r})
        invoke_hook("on_session_end", session_id="after")
    """)

    assert not work.state_dir.exists()
    assert [delivery.state for delivery in profile("job").settled()] == ["delivered"]
    assert sessions(receiver) == ["after"]
