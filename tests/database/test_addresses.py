"""What an application may give as `database`."""

import sqlite3
import ssl
from contextlib import closing

import psycopg
import pydantic
import pytest
import trustme
from django.db import transaction
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from tests.support.applications import django_on, django_settings
from tests.support.waiting import retry_database_for
from webhookd import ConfigError, OutboxError


@pytest.mark.parametrize("kind", ["connection", "session", "django", "settings"])
def test_whatever_leads_to_a_database_stands_for_it(open_outbox, database_url, folder, kind):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.connect() as connection, Session(engine) as session, django_on(database_url) as django:
        given = {"connection": connection, "session": session, "django": django}
        open_outbox(given.get(kind, django_settings(database_url))).emit("ping")
    assert len(open_outbox(database_url).deliveries()) == 1
    assert [path.name for path in folder.iterdir()] == [".webhookd"]


def test_a_url_of_pydantics_is_a_url(open_outbox, postgres_url):
    open_outbox(pydantic.PostgresDsn(postgres_url)).emit("ping")
    assert len(open_outbox(postgres_url).deliveries()) == 1


def test_djangos_options_are_followed_as_far_as_they_are_libpqs(open_outbox, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SCHEMA hooks")
    djangos = {
        "pool": {"max_size": 2},
        "server_side_binding": True,
        "isolation_level": 3,
        "prepare_threshold": 5,
    }
    open_outbox(django_settings(postgres_url, options="-c search_path=hooks", **djangos)).emit("ping")
    assert len(open_outbox(f"{postgres_url}?schema=hooks").deliveries()) == 1
    with pytest.raises(OutboxError, match='role "no one" does not exist'):
        open_outbox(django_settings(postgres_url, assume_role="no one"))


@pytest.mark.parametrize(
    ("create", "driver", "arguments"),
    [
        (create_engine, "psycopg", {"sslmode": "require"}),
        (create_engine, "psycopg2", {"sslmode": "require"}),
        (create_async_engine, "asyncpg", {"ssl": "require"}),
        (create_async_engine, "asyncpg", {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}),
    ],
)
def test_an_engine_that_insists_on_tls_is_not_followed_in_the_clear(
    open_outbox, own_postgres, create, driver, arguments, monkeypatch
):
    retry_database_for(monkeypatch, 0)
    engine = create(own_postgres.url.replace(":", f"+{driver}:", 1), connect_args=arguments)
    with pytest.raises(OutboxError, match="SSL was required"):
        open_outbox(engine)


def context(*, certificate, name):
    made = ssl.create_default_context()
    made.check_hostname, made.verify_mode = name, ssl.CERT_REQUIRED if certificate else ssl.CERT_NONE
    return made


def test_the_servers_certificate_is_checked_as_strictly_as_asyncpg_was_told_to(
    open_outbox, own_postgres, tmp_path, monkeypatch
):
    def refusal(given):
        url = own_postgres.url.replace(":", "+asyncpg:", 1)
        try:
            open_outbox(create_async_engine(url, connect_args={"ssl": given}))
        except OutboxError as error:
            return str(error)
        return None

    retry_database_for(monkeypatch, 0)
    authority, roots = trustme.CA(), tmp_path / "roots.pem"
    authority.cert_pem.write_to_path(roots)
    own_postgres.offer_tls(authority.issue_cert("elsewhere.test"))

    assert refusal(context(certificate=False, name=False)) is None
    for given in (True, context(certificate=True, name=True), context(certificate=True, name=False)):
        assert "set PGSSLROOTCERT" in refusal(given)

    monkeypatch.setenv("PGSSLROOTCERT", str(roots))
    assert refusal(context(certificate=True, name=False)) is None
    assert "does not match host name" in refusal(True)

    own_postgres.offer_tls(authority.issue_cert("127.0.0.1"))
    assert refusal(True) is None

    monkeypatch.delenv("PGSSLROOTCERT")
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))  # the system's authorities
    assert refusal(True) is None


@pytest.mark.parametrize("commits", [True, False])
def test_an_outbox_opens_inside_djangos_transaction_on_sqlite(open_outbox, tmp_path, commits):
    with django_on(f"sqlite:///{tmp_path / 'shop.db'}") as connection:
        with transaction.atomic():
            connection.cursor().execute("CREATE TABLE orders (id INTEGER)")
            outbox = open_outbox(connection)
            transaction.set_rollback(not commits)
        outbox.emit("ping", connection=connection)
    assert len(outbox.deliveries()) == 1


@pytest.mark.parametrize("name", ["a=b.db", "what?mode=x.db", "100%41.db", "~"])
def test_an_engines_file_is_the_file_whatever_it_is_called(open_outbox, folder, name):
    open_outbox(create_engine(make_url("sqlite://").set(database=name)))
    assert {path.name for path in folder.iterdir() if not path.name.endswith(("-wal", "-shm"))} == {
        ".webhookd",
        name,
    }


def test_an_engines_sqlite_uri_is_read_as_one(open_outbox, folder):
    open_outbox(create_engine("sqlite:///file:shop.db?mode=rwc&uri=true")).emit("ping")
    assert len(open_outbox(folder / "shop.db").deliveries()) == 1


@pytest.mark.parametrize(
    "given",
    [None, 5432, True, object(), ["shop.db"], {}, {"default": django_settings("postgresql://a:hunter2@b/c")}],
    ids=lambda given: type(given).__name__,
)
def test_anything_else_is_a_type_error(open_outbox, folder, given):
    with pytest.raises(TypeError, match="`database` must be") as refusal:
        open_outbox(given)
    assert "hunter2" not in str(refusal.value) and not list(folder.iterdir())


def test_a_drivers_connection_is_a_type_error(open_outbox, folder):
    with closing(sqlite3.connect(":memory:")) as bare, pytest.raises(TypeError, match=r"sqlite3\.Connection"):
        open_outbox(bare)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"ENGINE": "django.db.backends.mysql", "NAME": "shop"}, "SQLite or PostgreSQL"),
        ({"ENGINE": "django.db.backends.sqlite3", "NAME": "file:memorydb_default?mode=memory"}, "in memory"),
        (make_url("sqlite:///file:shop?mode=memory&uri=true"), "in memory"),
        (make_url("sqlite:///file::memory:?uri=true"), "in memory"),
        (make_url("sqlite://"), "in memory"),
    ],
)
def test_a_database_that_cannot_hold_an_outbox_is_refused(open_outbox, folder, given, cause):
    with pytest.raises(ConfigError, match=cause):
        open_outbox(given)
    assert not list(folder.iterdir())
