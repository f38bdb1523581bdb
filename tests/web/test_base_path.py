"""Serving under a prefix. A proxy that strips it sends what a request without it does."""

import re

import pytest

from tests.web.served import GUARDED, TOKEN, Client, entry
from webhookd import UsageError
from webhookd.tenants.links import portal_link
from webhookd.web.app import own_paths
from webhookd.web.paths import parse_base_path

EVENT = {"hook_event_name": "e"}


@pytest.mark.parametrize("kept", ["/del", ""], ids=["kept", "stripped"])
def test_everything_works_under_the_base_path(serve, receiver, kept):
    served = serve(entry(receiver.url), base_path="/del", **GUARDED)  # as /deliveries begins
    with Client(served.url.removesuffix("/del") + kept) as client:
        id = client.emit()["ci"]
        assert client.read(f"/v1/deliveries/{id}")["delivery"]["id"] == id
        assert client.read("/openapi.json")["servers"] == [{"url": "/del"}]
        assert client.get("/v1/events").json() == {"error": "events must be sent with POST"}
        assert client.as_stranger("GET", "/v1/status").json()["error"].startswith("this needs the token")
        for path in ("/healthz", "/static/base.css", "/login"):
            assert client.as_stranger("GET", path).status_code == 200
        for page in (client.get(client.url), client.get("/deliveries"), client.get("/nothing")):
            links = re.findall(r'(?:href|src|action)="([^"#]+)"', page.text)
            assert links
            assert [link for link in links if not link.startswith("/del/")] == []

        asked = client.as_stranger("GET", "/deliveries?state=failed")
        back = re.search(r'name="back" value="([^"]+)"', asked.text)[1]
        logged_in = client.as_stranger("POST", "/login", data={"token": TOKEN, "back": back})
        assert logged_in.headers["location"] == "/del/deliveries?state=failed"
        cookie = logged_in.headers["set-cookie"]
        assert "; Path=/del;" in cookie
        assert client.as_stranger("GET", "/", headers={"Cookie": cookie.split(";")[0]}).status_code == 200
        assert "; Path=/del;" in client.post("/logout").headers["set-cookie"]


def test_a_base_path_is_taken_as_people_type_it_or_refused():
    for text, base in (("hooks", "/hooks"), ("/hooks/", "/hooks"), ("/a/b.c", "/a/b.c"), ("/", ""), ("", "")):
        assert parse_base_path(text, own_paths()) == base
    for text in (
        "https://example.com/hooks",
        "/a b",
        "/a//b",
        "/..",
        "/a?b",
        "/%2f",
        "/a;b",
        "/v1",
        "/static/x",
    ):
        with pytest.raises(UsageError, match="base path"):
            parse_base_path(text, own_paths())


def test_the_flag_beats_the_path_of_public_url(project):
    project.configure(public_url="http://localhost:8080/other")
    project.start("serve", "--listen", "127.0.0.1:0", "--base-path", "hooks/").wait_for(
        "not the base path /hooks"
    )


def test_a_proxy_on_this_machine_is_no_other_site(serve):
    client = serve(public_url="http://localhost:8080/hooks")
    assert client.url.endswith("/hooks")
    for origin, status in (("http://localhost:8080", 200), ("http://localhost:8081", 403)):
        assert client.as_stranger("GET", "/metrics", headers={"Origin": origin}).status_code == status


def test_a_public_service_is_never_open(serve):
    """A proxy puts a loopback address in Host unless it is told otherwise."""
    client = serve(public_url="https://shop.example/hooks")
    for request in (
        "GET /metrics",
        "GET /v1/status",
        "POST /v1/events",
        "POST /v1/tenants/acme/portal-links",
    ):
        assert client.as_stranger(*request.split(), json=EVENT).status_code == 401
    link = portal_link(client.instance, "acme").removeprefix("https://shop.example/hooks")
    assert client.as_stranger("GET", link, headers={"Host": "shop.example"}).status_code == 200
