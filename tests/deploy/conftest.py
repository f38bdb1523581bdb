"""webhookd as it is deployed. These tests use only what the manual describes, so they outlast any rewrite."""

import contextlib

import pytest
from sqlalchemy import create_engine, make_url

from tests.deploy.machines import Machine


@pytest.fixture(autouse=True)
def _replayed_migrations():
    """In place of the other tests' short cut: here webhookd makes its own tables."""


@pytest.fixture
def machine(tmp_path):
    """`machine(name, database, *entries, **settings)` sets one up. Its processes end with the test."""
    with contextlib.ExitStack() as machines:

        def set_up(name, database, *entries, **settings):
            made = machines.enter_context(Machine(tmp_path / name, database))
            made.deploy(*entries, **settings)
            return made

        yield set_up


@pytest.fixture
def engine_for():
    """The application's own SQLAlchemy engine for a database."""
    with contextlib.ExitStack() as engines:

        def make(database, **options):
            url = make_url(database)
            driver = "sqlite" if url.get_backend_name() == "sqlite" else "postgresql+psycopg"
            engine = create_engine(url.set(drivername=driver), **options)
            engines.callback(engine.dispose)
            return engine

        yield make
