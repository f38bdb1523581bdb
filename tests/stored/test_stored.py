"""What each release stored must open whole, and drain, in every later one."""

import json
import shutil
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from standardwebhooks import Webhook

from tests.stored import story
from tests.stored.story import KEY, MADE_AT, SETTINGS, TENANT_SETTINGS, TURN
from tests.support.rig import Rig
from webhookd import __version__
from webhookd.operations import log, tokens
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.links import tenant_of_link

RELEASES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/outbox.db"))
LATER_RELEASES = [release for release in RELEASES if release != "1.0.0"]
FROM_2_0 = [release for release in RELEASES if not release.startswith("1.")]


@pytest.fixture
def rig(release, database_url, project):
    """The release's outbox and spool, two hours after they were stored. It is not configured yet."""
    folder = Path(__file__).with_name(release)
    if database_url.startswith("sqlite"):
        shutil.copy(folder / "outbox.db", database_url.removeprefix("sqlite:///"))
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute((folder / "postgres.sql").read_text(encoding="utf-8"))
    shutil.copytree(folder / "spool", project.state_dir / "spool")
    project.dotenv(KEY=KEY)
    with Rig(project, database=database_url, encryption_key_env="KEY", **SETTINGS | TENANT_SETTINGS) as rig:
        rig.clock.advance(MADE_AT + 7200 - rig.clock.now())
        yield rig


@pytest.fixture
def told(release, database_url):
    """The secrets and ids that were handed out while this outbox was made."""
    path = Path(__file__).with_name(release) / "told.json"
    return json.loads(path.read_text(encoding="utf-8"))[database_url.partition(":")[0]]


def send_everything(rig, receiver, others):
    """The endpoints that the first release had send to `receiver`, and the rest to `others`."""
    rig.configure(*story.endpoints(receiver.url), *story.batch_and_turn_endpoints(others.url))
    for endpoint in tenants.list_(rig.instance, "acme"):
        assert endpoint.url == story.TENANTS_URL
        moved = {"url": f"{others.origin}/acme", "headers": dict.fromkeys(endpoint.headers, "tea")}
        tenants.update(rig.instance, endpoint.id, moved)
    pending = {delivery.id for delivery in rig.deliveries(state="pending", endpoint="ci")}
    rig.drain()
    assert rig.states(state="pending") == []
    assert pending < {request.json["delivery_id"] for request in receiver.requests}


def test_the_first_release_and_this_one_are_among_those_kept():
    assert {"1.0.0", __version__.rpartition(".")[0] + ".0"} <= set(RELEASES)


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_outbox_and_spool_open_and_drain(rig, receiver, make_receiver):
    send_everything(rig, receiver, make_receiver())

    assert rig.states(endpoint="ci") == ["delivered", "failed"] + ["delivered"] * 6
    assert rig.states(endpoint="phone") == ["delivered"]
    attempts = [log.show(rig.instance, delivery.id).attempts for delivery in rig.deliveries(endpoint="ci")]
    assert attempts[0][0].response == "thanks"
    assert [attempt.status for attempt in attempts[2]] == [500, 200]
    assert [attempt.result for attempt in attempts[4]] == ["unknown", "delivered"]
    assert [skip.event for skip in log.skipped(rig.instance, log.Filter(), 9)] == ["unwanted"]
    assert rig.emit(event_id="remembered")[0].duplicate

    sent = defaultdict(list)
    for request in receiver.requests:
        sent[request.json["session_id"]].append(request.json["extra"])
    assert sent == {
        "retrying": [{"n": 2, "text": "naïve 🙂 \0"}, {"n": 3, "text": "naïve 🙂 \0"}],
        "leased": [{"n": 4}],
        "s": [{"n": 5, "request_id": "r"}],
        "encrypted": [{"n": 6}],
        "spooled": [{"n": 7}, {"n": 8}],
    }


@pytest.mark.parametrize("release", LATER_RELEASES)
def test_a_stored_batch_keeps_its_members_and_an_open_turn_gets_its_summary(rig, told, make_receiver):
    others = make_receiver()
    rig.configure(*story.batch_and_turn_endpoints(others.url))
    rig.emit(name="post_llm_call", assistant_response="Done", **TURN)
    rig.emit(name="on_session_end", completed=True, **TURN)
    send_everything(rig, make_receiver(), others)

    batches = [request for request in others.requests if isinstance(request.json, list)]
    assert [[event["extra"]["n"] for event in batch.json] for batch in batches] == [[0, 1], [2]]
    assert batches[0].headers["x-request-id"] == told["batch"]
    [summary] = [
        r.json["extra"] for r in others.requests if r.headers.get("x-hermes-event") == "summary:turn"
    ]
    assert (summary["outcome"], summary["prompt"], summary["answer"]) == ("completed", "Tidy up", "Done")


@pytest.mark.parametrize("release", LATER_RELEASES)
def test_stored_tenants_keep_their_endpoints_secrets_log_and_link(rig, told, make_receiver):
    others = make_receiver()
    send_everything(rig, make_receiver(), others)

    [request] = [request for request in others.requests if request.path == "/acme"]
    assert (request.json["data"], request.headers["x-shop"]) == ({"n": 1}, "tea")
    id, at = (
        request.headers["webhook-id"],
        datetime.fromtimestamp(int(request.headers["webhook-timestamp"]), UTC),
    )
    signatures = {Webhook(secret).sign(id, at, request.body.decode()) for secret in told["secrets"]}
    assert set(request.headers["webhook-signature"].split()) == signatures
    assert rig.states(tenant="acme") == ["delivered"] * 2
    [acme], [other] = tenants.list_(rig.instance, "acme"), tenants.list_(rig.instance, "other")
    assert (acme.description, list(acme.events), acme.enabled, other.enabled) == (
        "Café",
        ["order.*"],
        True,
        False,
    )
    assert tenant_of_link(rig.instance, told["link"].rpartition("/")[2]) == "acme"


@pytest.mark.parametrize("release", FROM_2_0)
def test_stored_totals_count_and_what_a_disabled_endpoint_missed_can_be_sent(rig, receiver):
    rig.configure()
    [other] = tenants.list_(rig.instance, "other")
    tenants.update(rig.instance, other.id, {"url": receiver.url, "enabled": True})
    rig.replay(tenant="other")
    rig.start()

    assert receiver.wait_for(1)[0].json["data"] == {"n": 2}
    totals = [(each.name, each.input_tokens, each.output_tokens) for each in rig.agents().models]
    assert totals == [("stored-model", 1000, 20)]


@pytest.mark.parametrize("release", LATER_RELEASES)
def test_a_stored_token_is_still_good_and_a_revoked_one_is_not(rig, told):
    rig.configure()
    good, revoked = (tokens.digest_of(tokens.proof_of(told[name].encode())) for name in ("token", "revoked"))

    found = tokens.find(rig.instance, {good, revoked})
    assert {digest: (row.scope, row.source) for digest, row in found.items()} == {good: ("ingest", "laptop")}
