"""A new user's first commands."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.ports import free_port
from webhookd.cli.app import COMMANDS
from webhookd.config import load_config


def test_help_lists_every_command_and_imports_no_library(project):
    done = project.run("--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert re.findall(r"^  ([a-z]+) ", done.stdout, re.M) == list(COMMANDS)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "webhookd" in imported
    assert not imported & {"typer", "rich", "sqlalchemy", "msgspec", "yaml", "httpx", "asyncio"}


def test_a_commands_help_does_not_wait_for_the_database_library():
    code = (
        "import sys; from webhookd.cli import app\n"
        "for name in app.COMMANDS.keys() - {'hook', 'serve'}: app.load(name)\n"
        "print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"sqlalchemy", "httpx", "fastapi"} & set(modules.split())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["stauts"], "did you mean `status`?"),
        (["status"], "write one with `webhookd init`"),
        (["status", "--config", "absent.yaml"], "no config at"),
        (["--config", "absent.yaml", "db", "upgrade"], "no config at"),
        (["init", "--config", "."], "is a folder"),
        (["deliveries", "--frobnicate"], "No such option"),
    ],
)
def test_a_slip_exits_2_and_says_what_to_do(cli, arguments, said):
    assert said in cli(*arguments, exits=2).stderr


def test_init_then_receive_then_emit_works_as_init_says(project, cli):
    cli("init")
    port = free_port()
    project.write("webhookd.yaml", project.config_path.read_text().replace("8656", str(port)))
    receive = project.start("receive", "--port", port)
    receive.wait_for(", checking signatures")
    assert "delivered" in project.run("emit", "on_session_end", "--wait").stdout
    receive.wait_for("verified")

    project.dotenv(WEBHOOK_SECRET="another-secret")
    assert "401" in cli("test", "on_session_end", exits=1).stdout
    receive.wait_for("refused: no signature matches")
    assert receive.stop() == 0


def test_the_examples_that_init_comments_out_load(project, cli):
    cli("init")
    project.dotenv(
        WEBHOOK_SECRET="s", SLACK_WEBHOOK_URL="https://example.com/", DATABASE_URL="postgresql://h/d"
    )
    text = re.sub(r"(?m)^( *)# (?=[ a-z-]*\w+:)", r"\1", project.config_path.read_text())
    config = load_config(project.write("webhookd.yaml", text))
    assert (list(config.endpoints), config.problems) == (["local", "chat"], ())


def test_init_overwrites_nothing_and_keeps_the_secret_private(project, cli):
    cli("init")
    dotenv = project.path / ".env"
    before = dotenv.read_bytes()
    assert dotenv.stat().st_mode & 0o077 == 0
    project.write("webhookd.yaml", "mine")
    cli("init")
    assert project.config_path.read_text() == "mine"
    project.config_path.unlink()
    cli("init")
    assert dotenv.read_bytes() == before


def test_a_key_pair_from_secret_signs_and_verifies(project, cli):
    project.write(".env", cli("secret", "--ed25519").stdout)
    port = free_port()
    signing = {"secret_env": "SIGNING_KEY", "signature": "standard"}
    project.configure({"url": f"http://127.0.0.1:{port}/", "events": "ping"} | signing)
    receive = project.start("receive", "--port", port, "--secret-env", "PUBLIC_KEY", "--json")
    receive.wait_for("Listening")
    cli("test", "ping")
    arrival = json.loads(receive.output.splitlines()[-1])
    assert (arrival["verified"], arrival["body"]["hook_event_name"]) == (True, "ping")


def test_receive_names_a_port_that_is_taken(cli, receiver):
    assert "try another --port" in cli("receive", "--port", receiver.port, exits=2).stderr


def test_the_demo_shows_failures_then_recovery_and_leaves_nothing_behind(project, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    elsewhere = {"WEBHOOKD_DATABASE": project.path / "mine.db", "WEBHOOKD_STATE_DIR": project.path / "state"}
    output = project.run("demo", env={"TMPDIR": scratch} | elsewhere).stdout
    assert output.index("answered 503") < output.index("answered 200") < output.index("ATTEMPT")
    assert re.search(r"All \d+ arrived", output)
    assert [*scratch.iterdir(), *project.path.iterdir()] == []


def test_installing_a_systemd_unit_says_how_to_keep_it_running_after_a_logout(project):
    project.configure()
    assert "loginctl enable-linger" in project.run("service", "--install", "--kind", "systemd").stdout
    assert "loginctl" not in project.run("service", "--install", "--kind", "launchd").stdout
