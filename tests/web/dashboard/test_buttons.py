"""A button does what its page promised, or says why not, and never undoes what happened since."""

import html
import re

import pytest

from tests.support.receiver import Reply
from tests.support.waiting import eventually
from tests.web.dashboard.customers import text_of
from tests.web.served import entry
from webhookd.operations import log

QUICK, SLOW = {"first_delay": 0.001, "max_delay": 0.01}, {"first_delay": "1h", "max_delay": "1h"}


def button(client, path, label):
    """Load a page now, and return a function that presses one of its buttons later."""
    page = client.get(path) if isinstance(path, str) else path
    forms = re.findall(r'<form method="post" action="([^"]*)"(.*?)</form>', page.text, re.DOTALL)
    action, form = next(each for each in forms if f">{label}</button>" in each[1])
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    fields = {name: html.unescape(value) for name, value in hidden}
    return lambda **typed: client.post(page.url.join(action), data=fields | typed, follow_redirects=True)


def row_of(client, **params):
    return client.read("/v1/endpoints", **params)["endpoints"][0]


def go_down(client, receiver, tenant=None):
    receiver.default = 503
    client.emit(to_tenant=tenant)
    eventually(lambda: row_of(client, **{"tenant": tenant} if tenant else {})["health"] == "down")


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_a_delivered_test_shows_that_a_down_endpoint_is_up(serve_tenants, receiver, tenant):
    own = [] if tenant else [entry(receiver.url, retry=QUICK)]
    settings = {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": QUICK}
    client, whose = serve_tenants(*own, tenants=settings), {"tenant": tenant} if tenant else {}
    name = client.add_endpoint(tenant, receiver.url)["id"] if tenant else "ci"
    go_down(client, receiver, tenant)
    client.post("/v1/cancel", json={"endpoint": name})
    client.wait_for(1, state="cancelled")

    client.post(f"/v1/endpoints/{name}/test", json={"event": "ping"})
    assert row_of(client, **whose)["health"] == "down"
    receiver.default = 200
    client.post(f"/v1/endpoints/{name}/test", json={"event": "ping", "dry_run": True})
    assert row_of(client, **whose)["health"] == "down"
    client.post(f"/v1/endpoints/{name}/test", json={"event": "ping"})
    assert row_of(client, **whose)["health"] == "ok"
    assert "All is well" in client.get("/").text


@pytest.mark.parametrize("length", [{"for": "24h"}, {}])
def test_a_pause_does_not_hide_that_an_endpoint_is_down(serve, receiver, length):
    client = serve(entry(receiver.url, retry=QUICK))
    go_down(client, receiver)
    client.post("/v1/endpoints/ci/pause", json=length)

    text = text_of(client.get("/"))
    assert "All is well" not in text
    assert re.search(r"down, and paused[^:]*, with 1 waiting[^:]*: HTTP 503", text)


def test_a_stale_pause_or_resume_leaves_a_newer_pause_alone(serve, receiver):
    client = serve(entry(receiver.url))
    pause = button(client, "/endpoint?name=ci", "Pause")
    client.post("/v1/endpoints/ci/pause")
    assert "Nothing was changed" in text_of(pause(**{"for": "30m"}))
    assert (row_of(client)["health"], row_of(client)["waiting_until"]) == ("paused", None)

    resume = button(client, "/endpoint?name=ci", "Resume")
    client.post("/v1/endpoints/ci/resume")
    client.post("/v1/endpoints/ci/pause")
    assert "Nothing was changed" in text_of(resume())
    assert row_of(client)["health"] == "paused"
    button(client, "/endpoint?name=ci", "Resume")()
    assert row_of(client)["health"] == "ok"


def test_stale_buttons_leave_alone_a_delivery_that_was_moved_cancelled_or_dismissed(serve, receiver):
    client = serve(entry(receiver.url, events=["e"]), entry(receiver.url + "/b", "b", events=["other"]))
    receiver.script(400)
    failed = client.emit("e")["ci"]
    client.wait_for(1, state="failed")
    replay = button(client, f"/deliveries/{failed}", "Replay")
    client.post("/v1/dismiss", json={"ids": [failed]})
    assert "Nothing was changed" in text_of(replay())

    client.post("/v1/endpoints/ci/pause"), client.post("/v1/endpoints/b/pause")
    id = client.emit("e")["ci"]
    cancel = button(client, f"/deliveries/{id}", "Cancel")
    client.post(f"/v1/deliveries/{id}/replay", json={"to": "b"})
    assert "Nothing was changed" in text_of(cancel())
    send = button(client, f"/deliveries/{id}", "Send")
    client.post(f"/v1/deliveries/{id}/cancel")
    assert "Nothing was changed" in text_of(send(to="ci"))
    assert [each["state"] for each in client.deliveries()] == ["cancelled", "failed"]


@pytest.mark.parametrize("place", [0, 1])
def test_try_now_sends_a_batch_that_is_still_filling_and_the_next_waits_again(serve, receiver, place):
    client = serve(entry(receiver.url, batch={"max": 10, "wait": "1h"}))
    ids = [client.emit()["ci"] for _ in range(2)]
    eventually(lambda: row_of(client)["waiting"])

    text = text_of(button(client, f"/deliveries/{ids[place]}", "Try now")())
    assert "1 delivery queued" in text and "cannot go yet" not in text
    assert [each["delivery_id"] for each in receiver.wait_for(1, timeout=20)[0].json] == ids
    client.wait_for(2, state="delivered")
    client.emit()
    eventually(lambda: row_of(client)["waiting"])
    assert len(receiver.requests) == 1


def test_a_hurried_batchs_later_member_is_not_called_late_before_a_worker_takes_it(rig, receiver):
    rig.configure({"url": receiver.url, "batch": {"max": 10, "wait": "1h"}})
    rig.emit(2)
    queued = rig.replay(ids=(rig.deliveries()[1].id,))
    assert log.first_delayed(rig.instance, queued) is None
    rig.pause("ci", 3600)
    assert log.first_delayed(rig.instance, queued).id == queued[0]


def test_try_now_is_not_offered_where_it_could_not_help(serve, receiver):
    client = serve(entry(receiver.url, retry=SLOW))
    receiver.script(Reply(429, headers={"Retry-After": "3600"}))
    id = client.emit()["ci"]
    eventually(lambda: client.deliveries()[0]["attempts"])
    page = text_of(client.get(f"/deliveries/{id}"))
    assert "Retry-After" in page.partition("Attempts")[0] and "Try now" not in page

    client.post("/v1/endpoints/ci/resume")
    client.wait_for(1, state="delivered")
    client.post("/v1/endpoints/ci/pause", json={"for": "1h"})
    page = text_of(client.get(f"/deliveries/{client.emit()['ci']}"))
    assert "end of a pause" in page and "Try now" not in page


def test_a_customers_try_now_overrules_their_own_retry_after(customer, receiver):
    receiver.script(Reply(429, headers={"Retry-After": "3600"}))
    own = customer.has_endpoint(receiver.url)
    id = customer.gets_event()[own]
    eventually(lambda: "HTTP 429" in customer.get(f"/deliveries/{id}").text)
    button(customer, f"/deliveries/{id}", "Try now")()
    receiver.wait_for(1, accepted=True, timeout=20)


def test_a_move_leaves_in_place_what_the_other_entry_refuses_and_says_so_first(serve, receiver):
    choosy = entry(receiver.url + "/b", "b", events=["other"], when={"extra.keep": True})
    client = serve(entry(receiver.url), choosy)
    client.post("/v1/endpoints/ci/pause")
    ids = [client.emit("e", extra={"keep": keep})["ci"] for keep in (True, False, False, True)]

    answer = client.post(f"/v1/deliveries/{ids[1]}/replay", json={"to": "b"})
    assert answer.status_code == 400 and "`when` does not match at extra.keep" in answer.text
    assert client.post("/v1/replay", json={"ids": ids[2:], "to": "b"}).json()["refused"] == 1
    client.wait_for(1, state="delivered")

    asked = button(client, "/confirm?action=replay&endpoint=ci&state=pending", "Send them")(to="b")
    assert "2 deliveries stay where they are" in text_of(asked) and "extra.keep" in asked.text
    assert len(client.deliveries(endpoint="ci")) == 3
    button(client, asked, "Send it")()
    client.wait_for(2, state="delivered")
    assert [each["id"] for each in client.deliveries(endpoint="ci", state="pending")] == ids[2:0:-1]


def test_what_its_own_entry_now_refuses_is_not_replayed_there_but_can_go_elsewhere(serve, receiver, project):
    other = entry(receiver.url + "/b", "b", events=["other"])
    client = serve(entry(receiver.url), other)
    receiver.script(400)
    id = client.emit("e")["ci"]
    client.wait_for(1, state="failed")
    project.configure(entry(receiver.url, when={"extra.keep": True}), other)
    client.instance.refresh()

    assert "does not match at extra.keep" in text_of(button(client, f"/deliveries/{id}", "Replay")())
    button(client, f"/deliveries/{id}", "Send")(to="b")
    assert client.wait_for(1, state="delivered")[0]["endpoint"] == "b"


def test_a_replay_under_a_new_id_is_linked_both_ways_and_not_offered_again(serve, receiver, database_url):
    client = serve(entry(receiver.url), database=database_url)
    receiver.default = 400
    ids = [client.emit()["ci"] for _ in range(2)]
    client.wait_for(2, state="failed")
    receiver.default = 200
    again = button(client, f"/deliveries/{ids[0]}", "Send")
    button(client, "/confirm?action=replay&state=failed", "Replay them")(new_id="on")
    copies = [each["id"] for each in reversed(client.wait_for(2, state="delivered"))]

    assert "No delivery matches" in client.get("/confirm?action=replay&state=failed").text
    assert client.post("/v1/replay", json={"state": "failed"}).json()["replayed"] == 0
    assert "Nothing was changed" in text_of(again(new_id="on"))
    for original, copy in zip(ids, copies, strict=True):
        assert f'href="/deliveries/{copy}"' in (page := client.get(f"/deliveries/{original}").text)
        assert ">Replay</button>" not in page
        assert f'href="/deliveries/{original}"' in client.get(f"/deliveries/{copy}").text
    assert client.post(f"/v1/deliveries/{ids[0]}/replay").json()["ids"] == ids[:1]
