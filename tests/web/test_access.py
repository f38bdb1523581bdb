import re

import pytest

from tests.support.waiting import eventually
from tests.web.served import GUARDED, INGEST_SECRET, TOKEN, Client, as_hermes, entry, routes
from webhookd import ConfigError
from webhookd.config import load_config
from webhookd.web.access import check_settings

EVENT = {"hook_event_name": "e"}
OPEN = {"/healthz", "/readyz", "/login"}


@pytest.fixture
def visitor(guarded):
    """A browser's part: cookies, and no token."""
    with Client(guarded.url) as client:
        del client.headers["Authorization"]
        yield client


def operators_routes():
    """The portal asks for its link instead, which `test_isolation` tries."""
    return [(method, path) for method, path in routes() if not path.startswith("/portal/")]


def log_in(visitor, **fields):
    return visitor.post("/login", data={"token": TOKEN} | fields)


def test_every_route_but_health_and_login_needs_the_token(guarded):
    closed = [(method, path) for method, path in operators_routes() if path not in OPEN]
    assert len(closed) > 20
    wrong = "", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", f"Bearer {INGEST_SECRET}"
    for method, path in [*closed, ("GET", "/openapi.json"), ("GET", "/no/such/page")]:
        for offered in (*wrong, b"Bearer \xff"):
            answer = guarded.request(method, path, headers={"Authorization": offered})
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer"), (
                path,
                offered,
            )
    assert {guarded.as_stranger(how, path).status_code for path in OPEN for how in ("GET", "HEAD")} == {200}
    with guarded.connect() as client:
        client.sendall(b"GET /static/../v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 404"


def test_a_signature_must_be_there_right_and_recent(guarded):
    tampered = as_hermes(n=1)
    tampered["content"] = tampered["content"].replace(b'"n": 1', b'"n": 2')
    for request, cause in (
        ({"json": EVENT}, "needs a signature"),
        (as_hermes("another secret"), "no signature matches"),
        (as_hermes(TOKEN), "no signature matches"),
        (tampered, "no signature matches"),
        (as_hermes(age=310), "stale"),
        (as_hermes(age=-400), "stale"),
    ):
        answer = guarded.as_stranger("POST", "/v1/events", **request)
        assert answer.status_code == 401
        assert cause in answer.json()["error"]
    assert guarded.deliveries() == []
    assert guarded.as_stranger("POST", "/v1/events", **as_hermes(age=240)).status_code == 202


def test_the_ingest_secret_can_only_post(guarded):
    for method, path in operators_routes():
        if path not in {*OPEN, "/v1/events"}:
            assert guarded.as_stranger(method, path, **as_hermes()).status_code == 401
    assert guarded.as_stranger("POST", "/login", data={"token": INGEST_SECRET}).status_code == 401


@pytest.mark.parametrize(
    ("key", "statuses"), [("token_env", [401, 401, 401]), ("ingest_secret_env", [401, 202, 401])]
)
def test_only_the_ingest_secret_lets_a_signature_in(serve, key, statuses):
    client = serve(**{key: GUARDED[key]})
    plain = client.as_stranger("POST", "/v1/events", json=EVENT)
    signed = client.as_stranger("POST", "/v1/events", **as_hermes())
    assert [each.status_code for each in (plain, signed, client.as_stranger("GET", "/v1/status"))] == statuses


def test_no_web_page_can_read_the_open_metrics(receiver, serve):
    client = serve(entry(receiver.url))
    hosts = "site.example", "127.0.0.1.site.example", "localhost@site.example", "0.0.0.0", ""
    origins = "https://site.example", "null", "http://127.0.0.1:1", client.url + ".site.example"
    for headers in [{"Host": host} for host in hosts] + [{"Origin": origin} for origin in origins]:
        assert client.as_stranger("GET", "/metrics", headers=headers).status_code == 403, headers
    for host in ("localhost:8655", "LOCALHOST", "[::1]:8655", "127.0.0.1"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert client.as_stranger("GET", "/metrics", headers=headers).status_code == 200


def test_another_address_refuses_to_start_without_a_token(project):
    project.configure()
    # This leads to loopback without being spelled so, and would expose nothing if the check broke.
    assert "needs a token" in project.run("serve", "--listen", "127.1:0", exits=2).stderr
    settings = load_config(project.config_path).settings
    for host in ("0.0.0.0", "::", "hooks.example"):
        with pytest.raises(ConfigError, match="needs a token"):
            check_settings(settings, host)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"token_env": "UNSET"}, "UNSET is not set"),
        ({"ingest_secret_env": "UNSET"}, "UNSET is not set"),
        ({"token_env": "TOKEN", "ingest_secret_env": "TOKEN"}, "are the same"),
    ],
)
def test_a_credential_that_would_not_protect_refuses_to_start(serve, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        serve(**settings)


def test_a_port_in_use_is_named(project, receiver):
    project.configure(listen=receiver.port)
    assert f"cannot listen on 127.0.0.1:{receiver.port}" in project.run("serve", exits=1).stderr


def test_a_new_token_ends_the_old_one_and_its_sessions_and_a_lost_one_shuts_the_door(
    project, guarded, visitor
):
    log_in(visitor)
    assert visitor.get("/").status_code == 200
    project.dotenv(TOKEN="a-new-token-0123456789", INGEST_SECRET=INGEST_SECRET)
    eventually(lambda: guarded.get("/v1/status").status_code == 401)
    assert visitor.get("/").status_code == 401
    project.dotenv(INGEST_SECRET=INGEST_SECRET)
    eventually(lambda: visitor.get("/v1/status").status_code == 503)


def test_a_session_is_private_to_http_and_expires(guarded, visitor):
    assert "set-cookie" not in log_in(visitor, token="wrong").headers
    cookie = log_in(visitor).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, TOKEN in cookie) == (True, True, False)
    guarded.instance.clock.advance(7 * 86400 + 5)
    assert visitor.get("/").status_code == 401
    name, value = cookie.split(";")[0].split("=")
    assert guarded.as_stranger("GET", "/", headers={"Cookie": f"{name}=9{value}"}).status_code == 401
    over_tls = visitor.post("/login", data={"token": TOKEN}, headers={"Origin": "https://hooks.example"})
    assert "Secure" in over_tls.headers["set-cookie"]


def test_a_cookie_alone_changes_nothing(guarded, visitor):
    log_in(visitor)
    for method, path in operators_routes():
        if method != "GET" and path != "/login":
            answer = visitor.request(method, path, data={"name": "ci", "form_token": "forged"})
            assert answer.status_code == (401 if path.startswith("/v1/") else 403), path
    form_token = re.search(r'name="form_token" value="(\w+)"', visitor.get("/").text)[1]
    assert visitor.post("/endpoint/pause", data={"name": "ci", "form_token": form_token}).status_code == 303


def test_logging_in_leads_only_to_our_own_pages(visitor):
    assert log_in(visitor, back="/deliveries?state=failed").headers["location"] == "/deliveries?state=failed"
    for elsewhere in ("//site.example", "https://site.example", "/\\site.example", "/\t/site.example"):
        assert log_in(visitor, back=elsewhere).headers["location"] == "/"


def test_pages_and_refusals_carry_a_strict_policy(guarded):
    for answer in (guarded.get("/"), guarded.get("/nothing"), guarded.as_stranger("GET", "/")):
        policy = answer.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"
