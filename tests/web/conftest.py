import contextlib

import pytest

pytest.register_assert_rewrite("tests.web.served")

from tests.support.programs import need  # noqa: E402
from tests.web.served import GUARDED, INGEST_SECRET, KEY, TOKEN, entry, in_thread  # noqa: E402
from webhookd.web import access  # noqa: E402

_QUIET = "background-networking", "component-update", "sync", "quic"


@pytest.fixture
def serve(project, monkeypatch):
    """Start the service with these endpoints and settings, and return a client."""
    monkeypatch.setattr(access, "DELAY", 0)
    project.dotenv(TOKEN=TOKEN, INGEST_SECRET=INGEST_SECRET, KEY=KEY)
    with contextlib.ExitStack() as started:

        def start(*endpoints, base_path=None, **settings):
            project.configure(*endpoints, **settings)
            return started.enter_context(in_thread(project, base_path))

        yield start


@pytest.fixture
def guarded(receiver, serve):
    """A service with a token, an ingest secret and one endpoint, `ci`."""
    return serve(entry(receiver.url), **GUARDED)


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright's event loop would stand in the way of other tests' loops.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = [*(f"--disable-{what}" for what in _QUIET), "--no-first-run"]
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=arguments)
        yield browser
        browser.close()
