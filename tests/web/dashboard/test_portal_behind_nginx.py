"""The portal in a real browser, at a phone's width, behind a real nginx that passes on nothing else."""

import re

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.receiver import Reply
from tests.support.servers import serving
from tests.web.dashboard.browsing import click, follow, press
from webhookd.tenants.links import portal_link

WIDTH = 360
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    log_format referers "$http_referer"; access_log referers.log referers;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location /hooks/portal/ {{ proxy_pass {upstream}; }}
        location / {{ return 404; }}
    }}
}}
"""


@pytest.fixture
def service(serve_tenants, tmp_path):
    port = free_port()
    service = serve_tenants(base_path="/hooks", public_url=f"http://127.0.0.1:{port}/hooks")
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=service.url.removesuffix("/hooks")))
    with serving([need("nginx"), "-p", tmp_path, "-c", "nginx.conf"], port, tmp_path / "nginx.log"):
        yield service


def test_a_customer_adds_a_url_and_sees_it_through_to_deleting_it(
    page, service, customer_of, receiver, tmp_path
):
    url = f"{receiver.url}/{'a-long-path-' * 8}"
    page.set_viewport_size({"width": WIDTH, "height": 700})

    def sees(heading):
        expect(page.locator("h1")).to_have_text(heading)
        page.wait_for_load_state()
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH

    page.goto(portal_link(service.instance, "acme"))
    sees("Endpoints")
    follow(page, "Add an endpoint")
    page.get_by_label("URL").fill("example.com")
    page.get_by_label("Events").fill("order.*")
    press(page, "Add")
    sees("Add an endpoint")
    expect(page.get_by_label("URL")).to_have_accessible_description(re.compile("^URL must"))
    page.get_by_label("URL").fill(url)
    press(page, "Add")
    sees("The endpoint was added")
    secrets = [page.locator("#secret pre").text_content()]
    page.reload()
    expect(page.locator("main")).to_contain_text("shown only once")

    # Another tenant's portal, open in the same browser from here on, changes nothing in this one.
    neighbour = page.context.new_page()
    neighbour.goto(portal_link(service.instance, "neighbour"))
    expect(neighbour.locator("main")).to_contain_text("You have no endpoints")
    page.bring_to_front()

    follow(page, "Go to the endpoint")
    sees(url)
    press(page, "Send test")
    sees(f"Test of {url}")
    expect(page.locator(".badge")).to_have_text("Delivered")
    follow(page, "Deliveries")
    receiver.script(Reply(400, {"error": "no such order"}))
    customer = customer_of(service)
    customer.gets_event("order.paid", extra={"order": 7})
    expect(page.locator(".deliveries .badge")).to_be_visible()
    customer.wait_for(1, "failed")
    page.reload()  # The empty list filled by itself, but one with rows stands still.
    expect(page.locator(".deliveries .badge")).to_have_text("Failed")
    sees("Deliveries")
    follow(page, "order.paid")
    sees("order.paid")
    expect(page.get_by_label("Response 1")).to_contain_text("no such order")
    press(page, "Replay")
    expect(page.locator("#summary .badge")).to_have_text("Delivered")

    click(page.locator(".facts a").first)
    follow(page, "Rotate the secret")
    sees("Rotate the secret?")
    press(page, "Rotate it")
    sees("The secret was rotated")
    secrets.append(page.locator("#secret pre").text_content())
    customer.gets_event("order.shipped")
    customer.wait_for(2, "delivered")
    assert len(set(secrets)) == 2
    for secret in secrets:
        Webhook(secret).verify(receiver.requests[-1].body, receiver.requests[-1].headers)

    follow(page, "Endpoints")
    sees("Endpoints")
    follow(page, url)
    follow(page, "Delete")
    sees("Delete the endpoint?")
    press(page, "Delete it")
    expect(page.get_by_role("status")).to_have_text("The endpoint was deleted.")
    assert customer.endpoints == []
    assert set((tmp_path / "referers.log").read_text().split()) == {"-"}
