"""Each fault is named, loses nothing that was accepted, and deletes nothing."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.project import COMMAND, Process
from tests.support.waiting import retry_database_for
from tests.web.served import Client, own_token

COMMANDS = ("emit lost", "flush", "run --until-idle", "status", "doctor", "deliveries", "db upgrade")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def arrived(receiver):
    return [request.json["hook_event_name"] for request in receiver.accepted]


def said(done):
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_a_full_disk(project, ci, receiver):
    disk = project.path / "disk"
    disk.mkdir()
    private = [need("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=2m none disk"
    if subprocess.run([*private, mount], cwd=project.path, capture_output=True).returncode:
        pytest.skip("this system does not let a user mount a small disk in a namespace")
    script = f"""
        {mount} && export WEBHOOKD_STATE_DIR=disk/state || exit
        webhookd() {{ {shlex.join(COMMAND)} "$@" 2>&1; echo "exit $?"; }}
        webhookd emit kept
        cat /dev/zero > disk/filler
        webhookd emit lost; webhookd flush; webhookd doctor
        rm disk/filler
        webhookd flush
    """
    done = subprocess.run([*private, script], cwd=project.path, capture_output=True, text=True, timeout=150)
    outputs = done.stdout.split("exit ")
    assert [text[0] for text in outputs[1:]] == list("01110"), done.stdout
    assert all("the disk is full" in text and "Traceback" not in text for text in outputs[1:4]), done.stdout
    assert arrived(receiver) == ["kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_a_small_disk_under_serve_fills_late_names_the_cause_and_recovers(project, ci, receiver):
    disk = project.path / "disk"
    disk.mkdir()
    script = f"mount -t tmpfs -o size=6m none disk && exec {shlex.join(COMMAND)} serve --listen 127.0.0.1:0"
    command = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", script]
    environment = os.environ | {"WEBHOOKD_STATE_DIR": "disk/state"}
    process = Process(command, project.path / "log", cwd=project.path, env=environment)
    try:
        process.wait_for("worker started")
        with Client(re.search(r"API at (\S+)", process.output)[1], token=own_token(process)) as client:
            for _ in range(600):
                client.emit("kept")
            receiver.wait_for(600)

            filler = Path(f"/proc/{process.pid}/root{disk}/filler")
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(6 * 2**20))
            large = {"hook_event_name": "lost", "extra": {"text": "word " * 400_000}}
            for answer in (client.post("/v1/events", json=large), client.get("/readyz")):
                assert answer.status_code in (503, 507) and "the disk is full" in answer.text
            findings = client.get("/v1/status").text
            assert "the disk is full" in findings and "no worker" not in findings

            filler.unlink()
            assert client.get("/readyz").status_code == 200
            client.emit("afterwards")
            receiver.wait_for(601)
    finally:
        process.kill()
        process.wait()
    assert arrived(receiver) == ["kept"] * 600 + ["afterwards"]


@pytest.mark.parametrize(
    ("kind", "journal", "warned"),
    [("nfs4", "wal", True), ("fuse.sshfs", "wal", True), ("nfs4", "delete", False), ("ext4", "wal", False)],
)
def test_doctor_warns_of_a_write_ahead_log_on_a_network_mount(
    project, cli, ci, monkeypatch, kind, journal, warned
):
    folder = project.write("my share/.keep", "").parent.resolve()
    mounted = folder.as_posix().replace(" ", "\\040")
    table = project.write("mounts", f"root / nfs rw 0 0\nserver:/x {mounted} {kind} rw 0 0\n")
    monkeypatch.setattr("webhookd.outbox.database.sqlite.MOUNTS", table)
    project.configure(ci, database=f"my share/outbox.db?journal={journal}")
    assert (f"network mount ({kind})" in cli("doctor").stdout) == warned


def run_without_privileges(project, command):
    """Root may write anywhere, so it gives up that power."""
    drop = [need("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*drop, *COMMAND, *command.split()]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, timeout=90)
    assert done.returncode == 1, said(done)
    return said(done)


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_a_read_only_folder(project, cli, ci, receiver):
    project.path.chmod(0o500)
    assert "make it writable, or set WEBHOOKD_STATE_DIR" in run_without_privileges(project, "emit lost")
    project.path.chmod(0o700)

    cli("emit", "kept")
    before = contents(project.state_dir)
    project.state_dir.chmod(0o500)
    for command in ("emit lost", "run", "doctor"):
        assert "read-only" in run_without_privileges(project, command)
    project.state_dir.chmod(0o700)
    assert contents(project.state_dir) == before
    cli("flush")
    assert arrived(receiver) == ["kept"]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"not a database\n" * 1000, id="overwritten"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: data[:8192] + b"\xff" * (len(data) - 8192), id="bad pages"),
    ],
)
def test_a_corrupt_database_file(project, cli, ci, receiver, damage):
    cli("emit", "kept")
    file = project.state_dir / "outbox.db"
    backup = shutil.copy(file, project.path / "backup.db")
    file.write_bytes(damaged := damage(file.read_bytes()))
    for command in COMMANDS:
        done = project.run("run", exits=1) if command.startswith("run") else cli(*command.split(), exits=1)
        assert f"{file} is corrupt" in said(done)
    assert file.read_bytes() == damaged
    shutil.copy(backup, file)
    cli("flush")
    assert arrived(receiver) == ["kept"]


def test_doctor_finds_damage_that_other_commands_have_not_met_yet(project, cli, ci):
    cli("emit", "large", "--data", f'{{"text": "{"marker " * 5000}"}}', "--wait")
    file = project.state_dir / "outbox.db"
    data = file.read_bytes()
    page = data.index(b"marker marker", len(data) - 16384) // 4096 * 4096
    file.write_bytes(data[:page] + b"\xff" * 4096 + data[page + 4096 :])
    assert "is corrupt" in cli("doctor", exits=1).stdout


def test_a_wrong_database_url(project, cli, ci, receiver, postgres_url, monkeypatch):
    retry_database_for(monkeypatch, 0)
    project.configure(ci, database=postgres_url)
    assert "is up to date" in cli("db", "upgrade").stdout
    cli("emit", "kept")
    for url, exits, cause in [
        (f"postgresql://me:hunter2secret@127.0.0.1:{free_port()}/db", 1, "Connection refused"),
        (postgres_url.rpartition("/")[0] + "/absent", 1, 'database "absent" does not exist'),
        ("postgresql://me:hunter2secret@127.0.0.1:port/db", 2, "must be a URL such as"),
        ("mysql://me:hunter2secret@127.0.0.1/db", 2, "must be a postgresql:// URL"),
        ("absent/outbox.db", 1, "its folder does not exist"),
    ]:
        project.configure(ci, database=url)
        for command in ("emit lost", "flush", "status"):
            text = said(cli(*command.split(), exits=exits))
            assert cause in text and "hunter2" not in text
    project.configure(ci, database=postgres_url)
    cli("flush")
    assert arrived(receiver) == ["kept"]
