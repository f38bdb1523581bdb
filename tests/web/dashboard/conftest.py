from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.customers import Customer
from tests.web.served import FOR_TENANTS

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser):
    """A test fails on a script error, a dialog, a breach of the policy, or a request to elsewhere."""
    context, trouble = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: "Content Security" in message.text and trouble.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or trouble.append(request.url))
    yield page
    context.close()
    assert trouble == []


@pytest.fixture
def serve(serve, request):
    """Where the config names no token, the browser has followed the link that `serve` prints."""

    def start(*endpoints, **settings):
        client = serve(*endpoints, **settings)
        if "token_env" not in settings and "page" in request.fixturenames:
            browser = request.getfixturevalue("page").context
            assert browser.request.get(f"{client.url}/login?token={client.token}").ok
        return client

    return start


@pytest.fixture
def serve_tenants(serve):
    """As `serve`, with the settings that tenants need."""
    return lambda *endpoints, **settings: serve(*endpoints, **FOR_TENANTS | settings)


@pytest.fixture
def customer_of():
    with ExitStack() as opened:
        yield lambda service, tenant="acme": opened.enter_context(Customer(service, tenant))


@pytest.fixture
def customer(serve_tenants, customer_of):
    return customer_of(serve_tenants())
