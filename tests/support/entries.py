"""Fixtures that load one entry through the real loader."""

import pytest

from webhookd.config import load_config
from webhookd.config.checks import refine
from webhookd.redaction import Redactor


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
