"""`--app`: the commands on an Outbox that an application makes, with no config file."""

import pytest

from tests.support.samples import new_secret
from webhookd import Outbox
from webhookd.cli.app import run

HOOKS = """
import os, pathlib
import httpx
from webhookd import Outbox

def answer(request):
    with open("sent", "a") as sent:
        print(request.url.path[1:], file=sent)
    return httpx.Response(200)

print("the shop is starting")
ours = dict(name="ours", url="http://127.0.0.1:9/ours", events=["order.*"], secret="a secret of our own")
outbox = Outbox(
    database="shop.db", endpoints=[ours], encryption_key=os.environ["KEY"], migrate=False,
    tenants=dict(allow_http=True, allow_networks=["127.0.0.0/8"]), transport=httpx.MockTransport(answer),
)
"""
APP = ("--app", "shop.hooks:outbox")


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setenv("KEY", new_secret())
    project.write("shop/hooks.py", HOOKS)
    return project


def test_the_commands_work_on_the_applications_outbox_and_transport(shop, monkeypatch):
    assert "`webhookd db upgrade`" in shop.run("run", *APP, exits=1).stderr
    assert "up to date" in shop.run("db", *APP, "upgrade").stdout
    shop.run(*APP, "emit", "order.paid")
    monkeypatch.setenv("WEBHOOKD_APP", "shop.hooks")
    shop.run("run", "--until-idle")
    (delivery,) = shop.json("deliveries")
    shop.run("replay", delivery["id"], "--yes")
    shop.run("flush")
    shop.run("add", "theirs", "http://127.0.0.1:9/theirs", "--tenant", "acme")
    assert (shop.path / "sent").read_text().split() == ["ours", "ours", "theirs"]

    assert [each["name"] for each in shop.json("list")] == ["ours"]
    assert shop.json("status")["healthy"]
    shop.run("token", "create", "grafana", "--scope", "read")
    report = shop.run("doctor", "--connect").stdout
    assert "the application's Outbox has 1 of 1 endpoints ready" in report
    assert "the application's transport makes its own connections" in report
    assert not list(shop.path.glob("*.yaml"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("status --app shop.hook:outbox", "no module shop.hook in "),
        ("status --app shop.hooks:outbx", 'has no attribute "outbx"; did you mean "outbox"?'),
        ("status --app shop.hooks:ours", "is of the type dict, and not an Outbox"),
        ("status --app shop/hooks.py", "must be MODULE:ATTRIBUTE"),
        ("status --app", "must be MODULE:ATTRIBUTE"),
        ("status --app broken", "importing broken raised ModuleNotFoundError: No module named 'absent' ("),
        ("status --app wrong", 'unknown setting "max_sise"; did you mean "max_size"? ('),
        ("status --app leaving", "importing leaving raised SystemExit: 0"),
        ("--config a.yaml status --app shop.hooks", "give --app or --config, not both"),
        ("add a http://127.0.0.1:9/a --app shop.hooks", "change `endpoints` there, or give --tenant"),
        ("remove ours --app shop.hooks", "it edits a config"),
        ("init --app=shop.hooks", "it writes a config"),
        ("--app shop.hooks hook", "use `emit`"),
    ],
)
def test_a_wrong_application_is_refused_by_name(shop, arguments, words):
    shop.write("broken.py", "import absent")
    shop.write("wrong.py", "import webhookd\nwebhookd.Outbox(database='a.db', max_sise=1)")
    shop.write("leaving.py", "raise SystemExit(0)")
    done = shop.run(*arguments.split(), exits=2)
    assert words in done.stderr and "Traceback" not in done.stderr
    assert not [*shop.path.glob("*.yaml"), *shop.path.glob("*.db")]


def test_an_option_beats_the_other_kinds_variable(shop):
    shop.configure({"name": "filed", "url": "http://127.0.0.1:9/filed", "events": ["*"]})
    both = {"WEBHOOKD_APP": "shop.hooks", "WEBHOOKD_CONFIG": "webhookd.yaml"}
    assert shop.json("list", *APP, env=both)[0]["name"] == "ours"
    assert shop.json("list", "--config", "webhookd.yaml", env=both)[0]["name"] == "filed"
    assert "are both set" in shop.run("list", env=both, exits=2).stderr


def test_with_an_outbox_in_hand_no_message_points_at_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Outbox(
        database="a.db", ingest_secret_env="UNSET", tenants={"allow_networks": ["127.0.0.0/8"]}
    ) as outbox:
        assert run(["doctor"], [], outbox) == run(["list"], [], outbox) == 0
        assert run(["add", "a", "https://127.0.0.1:9/a", "--tenant", "acme"], [], outbox) == 2
        assert run(["status", "--config", "a.yaml"], [], outbox) == 2
    printed = "".join(capsys.readouterr())
    for words in ("set it in the environment", "give it to Outbox as `encryption_key`", "leave out --config"):
        assert words in printed
    assert ".env" not in printed and "hooks.outbound" not in printed
    assert f"{tmp_path}/application" not in printed
