"""Entries and configs as webhookd holds them: through the real loader, or built by hand."""

import pytest

from webhookd.config import Endpoint, OAuth2, Tls, load_config
from webhookd.config.checks import refine
from webhookd.redaction import Redactor


def endpoint_at(url, name="out", *, tls=None, oauth2=None, **keys):
    """An endpoint that no loader has checked, for tests of what connects to it. Blocks are dicts."""
    if tls:
        keys["tls"] = Tls(**tls)
    if oauth2:
        keys["oauth2"] = OAuth2(**oauth2)
    return Endpoint(name, url, **keys)


@pytest.fixture
def configure(project):
    """Load a config of one entry, named out, through the real loader."""

    def configure(*, env=None, settings=None, **keys):
        project.dotenv(**env or {})
        entry = {"name": "out", "url": "http://127.0.0.1:9/hook", "events": ["*"]} | keys
        return load_config(project.configure(entry, **settings or {}), refine)

    return configure


@pytest.fixture
def endpoint(configure):
    """An entry with these keys, which must be a good one."""

    def endpoint(**keys):
        loaded = configure(**keys).endpoints["out"]
        assert loaded.problem is None
        return loaded

    return endpoint


@pytest.fixture
def problem(configure):
    """Why an entry with these keys is held."""
    return lambda **keys: configure(**keys).endpoints["out"].hold or ""


@pytest.fixture
def redactor(configure):
    return Redactor(configure())
