"""`--tenant` on the commands that add, list, remove and emit, and `db rekey`."""

import re

import pytest
from standardwebhooks import Webhook

from tests.support.samples import new_secret

KEY = new_secret()
CONFIG = """
    webhookd:
      encryption_key_env: KEY
      autostart: no
      tenants:
        allow_networks: 127.0.0.0/8, ::1
        allow_http: yes
"""


@pytest.fixture(autouse=True)
def _config_without_endpoints(project):
    project.write("webhookd.yaml", CONFIG)
    project.dotenv(KEY=KEY)


def test_an_endpoint_is_added_used_listed_and_removed(project, cli, receiver, lines):
    config = project.config_path.read_text()
    more = "--events", "order.*,refund.*", "--set", "headers.X-Key=${KEY}", "--set", "timeout=30"
    said = cli("add", "Billing", f"{receiver.url}?token=hunter2", "--tenant", "a/b", *more).stdout
    id, secret = re.search(r"ep_\w+", said)[0], re.search(r"whsec_\S+", said)[0]

    cli("emit", "order.paid", "--data", '{"n": 1}', "--tenant", "a/b", "--wait")
    _, paid = receiver.requests
    assert Webhook(secret).verify(paid.body, paid.headers)["data"] == {"n": 1}
    assert paid.headers["x-key"] == "${KEY}"
    events = lines([{"hook_event_name": name} for name in ("refund.made", "unwanted", "order.sent")])
    assert "made 2 deliveries" in cli("emit", "--file", events, "--tenant", "a/b").stdout

    [listed] = cli.json("list", "--tenant", "a/b")
    assert (listed["id"], listed["events"], listed["timeout"]) == (id, ["order.*", "refund.*"], 30)
    table = cli("list", "--tenant", "a/b").stdout
    assert "Billing" in table and not any(each in f"{table}{listed}" for each in ("hunter2", secret))
    assert cli.json("list", "--tenant", "a") == []

    assert "has no endpoint" in cli("remove", id, "--tenant", "a", exits=2).stderr
    assert "2 pending deliveries" in cli("remove", id, "--tenant", "a/b", exits=2).stderr
    assert "cancelled 2 deliveries" in cli("remove", "Billing", "--tenant", "a/b", "--yes").stdout
    assert cli.json("list", "--tenant", "a/b") == []
    assert project.config_path.read_text() == config


def test_an_endpoint_that_fails_its_test_stays_and_twins_are_told_apart_by_id(cli, make_receiver):
    url = make_receiver(500).url
    assert "The endpoint stays" in cli("add", "twin", url, "--tenant", "a", exits=1).stdout
    cli("add", "twin", url, "--tenant", "a", "--no-test", "--set", "enabled=no")
    assert sorted(each["enabled"] for each in cli.json("list", "--tenant", "a")) == [False, True]
    assert "2 endpoints are described as" in cli("remove", "twin", "--tenant", "a", exits=2).stderr


def test_bad_input_exits_2_and_stores_nothing(cli):
    add = "add", "a", "https://shop.example/", "--no-test", "--tenant"
    assert '"format" is not a field' in cli(*add, "a", "--set", "format=slack", exits=2).stderr
    assert "tenant must have" in cli(*add, "", exits=2).stderr
    assert "tenant must have" in cli("emit", "ping", "--tenant", "", exits=2).stderr
    assert cli.json("list", "--tenant", "a") == []


def test_a_key_that_was_removed_too_early_is_named_with_the_way_out(project, cli):
    cli("add", "a", "https://shop.example/", "--no-test", "--tenant", "a")
    project.dotenv(KEY=(new := new_secret()))
    assert "webhookd doctor" in cli("list", "--tenant", "a").stderr
    assert "run `webhookd db rekey`" in cli("doctor", exits=1).stdout
    assert "add that key" in cli("db", "rekey", exits=2).stderr

    project.dotenv(KEY=f"{new},{KEY}")
    assert "Encrypted 1 endpoint" in cli("db", "rekey").stdout
    project.dotenv(KEY=new)
    assert cli.json("list", "--tenant", "a")[0]["problem"] is None


def test_receive_names_a_tenants_event_and_its_delivery(project, cli):
    receiving = project.start("receive", "--port", 0)
    receiving.wait_for("Ctrl-C stops")
    cli("add", "a", re.search(r"http://[\d.:]+", receiving.output)[0], "--no-test", "--tenant", "a")
    [delivery] = cli.json("emit", "order.paid", "--tenant", "a", "--wait")["deliveries"]
    receiving.wait_for(f"order.paid  {delivery['id']}")
