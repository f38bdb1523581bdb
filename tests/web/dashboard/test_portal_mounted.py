"""The portal inside an application: who gets in, and what another tenant or another site can do."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from starlette.testclient import TestClient
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from tests.support.ports import free_port
from tests.support.servers import serving
from tests.support.waiting import eventually
from tests.web.dashboard import sites
from tests.web.dashboard.browsing import follow, press
from tests.web.dashboard.customers import Forms, addresses_in, submit, text_of
from tests.web.served import KEY, entry
from webhookd import ConfigError, Outbox
from webhookd.operations import log
from webhookd.operations.endpoints import find_endpoint
from webhookd.outbox.schema import instance as instance_row
from webhookd.tenants.portal.pages import ROUTES

URL = "https://example.com/in"
ELSEWHERE = [
    {"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"},
    {"Sec-Fetch-Site": "same-site", "Origin": "https://blog.shop.example"},
    {"Origin": "http://other.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
]


@pytest.fixture
def start_site(project):
    """Runs one of `sites` on the project's config, and returns a function that signs a visitor in."""
    with ExitStack() as started:

        def start(framework):
            port = free_port()
            command, log = [sys.executable, "-P", sites.__file__, framework, port], project.path / "site.log"
            process = started.enter_context(serving(command, port, log, cwd=project.path))

            def visitor(name=None):
                options = {"follow_redirects": True, "timeout": 60, "trust_env": False, "verify": False}
                client = started.enter_context(
                    httpx.Client(base_url=process.origin + sites.PREFIX, **options)
                )
                assert not name or client.get(f"{process.origin}/login/{name}").status_code == 200
                return client

            visitor.process = process
            return visitor

        yield start


@pytest.fixture
def outbox(tmp_path):
    with Outbox(database=tmp_path / "outbox.db", encryption_key=KEY) as outbox:
        yield outbox


def token_in(page):
    return next(iter(Forms(page).found.values()))["form_token"][0]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["asgi", "flask", "django", "django under asgi"])
def test_every_page_and_form_signed_out_as_another_tenant_and_from_another_site(
    framework, serve_tenants, customer_of, start_site, make_receiver
):
    refusing, service = make_receiver(400), serve_tenants()
    acme, visitor = customer_of(service, "acme"), start_site(framework)
    owner, other = visitor("acme"), visitor("globex")
    add = owner.get("/endpoint/add")
    added = submit(owner, add, url=f"{refusing.url}/private", description="private")
    ((id, delivery),) = acme.gets_event("private.paid").items()
    acme.wait_for(1, "failed")
    tested = submit(owner, owner.get("/endpoint", params={"name": id}), "/test")
    assert "whsec_" in added.text and "HTTP 400" in tested.text
    # Every id that any route takes, so that a new route is tried with no change here.
    ids = {"name": id, "id": delivery, "confirmed": delivery, **added.url.params, **tested.url.params}
    own_token, others_token = token_in(add), token_in(other.get("/endpoint/add"))

    def ask(client, route, token=None, headers=None):
        method, path = route
        fields = ids | {"url": f"{refusing.url}/{path[-3:]}", "tenant": "acme", "form_token": token or ""}
        sent = {"params" if method == "GET" else "data": fields}
        return client.request(
            method, path.format(id=delivery), headers=headers, follow_redirects=False, **sent
        )

    def state():
        secrets = [find_endpoint(acme.instance, each.id).secret for each in acme.endpoints]
        return acme.endpoints, secrets, log.deliveries(acme.instance, log.Filter(), 9), len(refusing.requests)

    def shows_nothing(answer):
        return not re.search("private|whsec_|hunter2|Traceback|acme", answer.text)

    before, nobodies = state(), [visitor(), *map(visitor, sites.NOTHING)]
    failing, hidden = visitor("raises"), visitor("hidden")
    assert len(ROUTES) >= 19
    for route in ROUTES:
        for client, status in [*((each, 403) for each in nobodies), (failing, 500), (hidden, 404)]:
            answer = ask(client, route, own_token)
            assert answer.status_code == status and shows_nothing(answer) and id not in answer.text, route

        answer = ask(other, route, others_token)
        lists = route[1] in ("/", "/endpoint/add", "/deliveries", "/confirm")
        assert answer.status_code in ((200, 303) if lists else (404,)) and shows_nothing(answer), route

        if route[0] == "POST":
            forged = [ask(owner, route, own_token, headers) for headers in ELSEWHERE]
            forged += [ask(owner, route, token) for token in (None, "é", others_token)]
            forged += [ask(other, route, own_token)]  # The session has switched since the form was opened.
            assert {each.status_code for each in forged} == {403}, route
        else:
            answer = ask(owner, route)
            assert answer.status_code == 200 and "access-control-allow-origin" not in answer.headers, route
            assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
            assert (answer.headers["x-frame-options"], answer.headers["cache-control"]) == (
                "DENY",
                "no-store",
            )
            assert all(each.startswith(str(owner.base_url)) for each in addresses_in(answer)), route
            assert all(form["form_token"] == [own_token] for form in Forms(answer).found.values()), route
        assert state() == before, route
    assert len(customer_of(service, "globex").endpoints) == 1 and "hunter2" in visitor.process.output

    for path in ("/v1/status", "/metrics", "/openapi.json", "/skipped", "/login", "/static/%2e%2e/views.py"):
        assert owner.get(path).status_code == 404, path
    assert nobodies[0].get("/static/base.css").headers["content-type"].startswith("text/css")
    assert owner.get(str(owner.base_url).rstrip("/")).url == owner.base_url
    assert owner.post("/endpoint/add", data={"url": "x" * 1_100_000}).status_code in (403, 413)

    # The same requests work for the owner, so it was not their form that was refused.
    own_page = {"Origin": visitor.process.origin}
    for route in sorted((each for each in ROUTES if each[0] == "POST"), key=lambda r: "delete" in r[1]):
        assert ask(owner, route, own_token, own_page).status_code == 303, route


@pytest.mark.parametrize("root_path", ["", "/shop"])
def test_behind_a_proxy_that_strips_a_prefix_and_rewrites_the_host(outbox, root_path):
    app = sites.asgi(outbox, asynchronous=True)
    with TestClient(app, f"http://upstream{sites.PREFIX}", root_path=root_path) as client:
        client.get("http://upstream/login/acme")
        form = client.get("/endpoint/add")
        assert not re.search(r'(href|src|action)="(/|http)', form.text)
        for n, headers in enumerate(
            [
                {"Origin": "https://shop.example", "Sec-Fetch-Site": "same-origin"},
                {"Origin": "http://shop.example:8080", "X-Forwarded-Host": "shop.example:8080"},
            ]
        ):
            fields = {"url": f"{URL}{n}", "form_token": token_in(form)}
            assert "was added" in client.post("/endpoint/add", data=fields, headers=headers).text


@pytest.mark.slow
def test_djangos_test_client_needs_a_token_only_if_it_asks_for_csrf_checks(project):
    script = f"""
        from tests.web.dashboard import sites
        from webhookd import Outbox

        outbox = Outbox(database="outbox.db", encryption_key="{KEY}")
        sites.django(outbox)
        from django.test import Client
        from django.urls import reverse

        for n, client in enumerate([Client(), Client(enforce_csrf_checks=True)]):
            client.get("/login/acme")
            form = reverse("webhookd-portal") + "endpoint/add"
            print(client.post(form, {{"url": f"{URL}{{n}}"}}).status_code)
        print(len(outbox.endpoints.list("acme")))
    """
    command = [sys.executable, project.write("use.py", script)]
    env = os.environ | {"PYTHONPATH": str(Path(sites.__file__).parents[3])}
    done = subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True, timeout=170)
    assert done.stdout.split() == ["303", "403", "1"], done.stderr


def test_any_wsgi_framework_can_mount_it(outbox):
    portal = outbox.portal(tenant=lambda environ: environ.get("HTTP_X_CUSTOMER"))
    transport = httpx.WSGITransport(DispatcherMiddleware(None, {"/a/hooks": portal.wsgi}))
    with httpx.Client(transport=transport, base_url="http://shop/a/hooks", follow_redirects=True) as client:
        assert client.get("/").status_code == 403
        client.headers["X-Customer"] = "acme"
        assert client.get("http://shop/a/hooks").url == "http://shop/a/hooks/"
        assert "whsec_" in submit(client, client.get("/endpoint/add"), url=URL).text
        assert client.post("/endpoint/add", content=b"x" * 1_100_000).status_code == 413
    assert [each.url for each in outbox.endpoints.list("acme")] == [URL]


def test_a_wrong_set_up_stops_the_application_at_its_start(outbox, tmp_path):
    with pytest.raises(TypeError, match="tenant must be a function"):
        outbox.portal(tenant="acme")
    with Outbox(database=tmp_path / "plain.db") as plain, pytest.raises(ConfigError, match="encryption_key"):
        plain.portal(tenant=print)
    for name in ("back_url", "stylesheet"):
        for wrong in ("javascript:alert(1)", "//a.example", "a.css", "/\\a.example", "https://a;script-src/"):
            with pytest.raises(ConfigError, match=f"portal.{name}"):
                Outbox(database=tmp_path / "plain.db", portal={name: wrong})


def test_revoking_ends_one_tenants_links_so_far(database_url, serve_tenants, customer_of, project):
    service = serve_tenants(database=database_url)
    first, other = customer_of(service), customer_of(service, "other")
    with Outbox.from_config(project.config_path) as outbox:
        month = outbox.portal_link("acme", expires_in="30d").removeprefix("https://shop.example")
        outbox.revoke_portal_links("acme")
        second = customer_of(service)
        assert [each.get("/").status_code for each in (first, second, other)] == [404, 200, 200]
        outbox.revoke_portal_links("acme")
    assert [each.get("/").status_code for each in (first, second, customer_of(service))] == [404, 404, 200]
    for _ in range(4):
        service.instance.clock.advance(9.9 * 86400)
        assert service.get(f"{month}/").status_code == 404


def test_after_three_days_away_a_receiver_gets_every_event(
    serve_tenants, customer_of, make_receiver, project
):
    own, theirs = make_receiver(), make_receiver(503)
    service = serve_tenants(entry(own.url, events=["webhookd:*"]))
    acme, instance = customer_of(service), service.instance
    four_hours = instance_row.update().values(awake=instance_row.c.awake + 4 * 3600)

    def attempts():
        return sum(each.attempts for each in log.deliveries(instance, log.Filter(tenant="acme"), 100))

    with Outbox.from_config(project.config_path) as outbox:
        browser = TestClient(sites.asgi(outbox), f"http://shop{sites.PREFIX}")
        browser.get("http://shop/login/acme")
        submit(browser, browser.get("/endpoint/add"), url=theirs.url)
        for n in range(21):
            made = attempts()
            outbox.emit("order.paid", {"n": n}, tenant="acme")
            instance.database.write(lambda connection: connection.execute(four_hours))
            for clock in (instance.clock, outbox._instance.clock):
                clock.advance(4 * 3600)
            instance.wake_workers()
            eventually(lambda made=made: attempts() > made or not acme.endpoints[0].enabled)
        told = [request.json["hook_event_name"] for request in own.wait_for(3)]
        assert told == ["webhookd:endpoint_failing"] * 2 + ["webhookd:endpoint_disabled"]
        for clock in (instance.clock, outbox._instance.clock):
            clock.advance(60)
        acme.wait_for(21, "failed")

        theirs.default = 200
        page = browser.get(next(each for each in addresses_in(browser.get("/")) if "/endpoint?" in each))
        assert "Enable and send 21 missed" in page.text
        assert "21 deliveries queued" in text_of(submit(browser, page, "/enable"))
        acme.wait_for(21, "delivered")
    assert [request.json["data"]["n"] for request in theirs.accepted] == list(range(21))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["mounted", "by a link"])
def test_in_a_browser_it_has_the_applications_look_and_no_other_site_can_use_it(
    way, serve_tenants, customer_of, start_site, project, browser
):
    project.write("other/look.css", ":root { color-scheme: light; --accent: rgb(1, 2, 3); --radius: 0px }")
    port = free_port()
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", project.path / "other", port]
    with serving(command, port, project.path / "other.log") as other, browser.new_context() as context:
        look = {"title": "Acme <hooks>", "back_url": "/account", "stylesheet": f"{other.origin}/look.css"}
        acme, page = (
            customer_of(serve_tenants(portal=look, event_types={"order.paid": {}})),
            context.new_page(),
        )
        page.emulate_media(color_scheme="dark")
        home = f"{acme.link}/"
        if way == "mounted":
            origin = start_site("flask").process.origin
            page.goto(f"{origin}/login/acme")
            home = f"{origin}{sites.PREFIX}/"
        page.goto(home)
        assert page.title() == "Endpoints · Acme <hooks>"
        assert page.get_by_role("link", name="Back").get_attribute("href") == "/account"
        style = "e => ['backgroundColor', 'color', 'borderRadius'].map(name => getComputedStyle(e)[name])"
        assert page.locator(".primary:visible").evaluate(style) == [
            "rgb(1, 2, 3)",
            "rgb(255, 255, 255)",
            "0px",
        ]

        follow(page, "Add an endpoint")
        page.get_by_label("URL").fill(URL)
        page.get_by_label("order.paid").check()
        token = page.evaluate("document.forms[0].form_token?.value")
        press(page, "Add")
        assert [each.events for each in acme.endpoints] == [["order.paid"]]
        if way == "mounted":  # Another port is the same site, as a sibling subdomain is, so cookies go along.
            fields = f'<input name="form_token" value="{token}"><input name="url" value="{URL}2">'
            form = f'<form method="post" action="{home}endpoint/add">{fields}<button>Win</button></form>'
            project.write("other/index.html", f'{form}<iframe src="{home}"></iframe>')
            page.goto(other.origin)
            assert "Endpoints" not in page.frames[1].content()
            press(page, "Win")
            assert "came from another site" in page.content() and len(acme.endpoints) == 1
