"""The `database` setting, as SQLAlchemy and libpq read it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from tests.support.ports import free_port
from webhookd.clock import Clock
from webhookd.config import load_config
from webhookd.outbox.database.engine import Database


def create_outbox(config):
    config.state_dir.mkdir(parents=True)
    database = Database(config.settings.database, config.settings.instance, Clock())
    database.prepare()
    database.close()


def connects_with(config):
    return PGDialect_psycopg().create_connect_args(make_url(config.settings.database))[1]


@pytest.mark.parametrize("folder", ["a%20b", "feature%2Fx", "why?", "a#b@c d", "100%"])
@pytest.mark.parametrize(
    ("setting", "file"),
    [
        ("", ".webhookd/webhookd/outbox.db"),
        ("database: 'a%41?.db?journal=delete'", "a%41?.db"),
        ("database: 'sqlite:///a%41.db?journal=delete'", "aA.db"),
    ],
)
def test_a_config_has_its_own_outbox_whatever_its_folder_is_called(project, folder, setting, file):
    config = load_config(project.write(f"{folder}/webhookd.yaml", f"webhookd: {{{setting}}}"))
    create_outbox(config)
    header = (project.path / folder / file).read_bytes()
    assert header.startswith(b"SQLite") and header[18] == (1 if setting else 2), "2 stands for WAL"
    assert config.problems == ()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("db:6543/app?pgbouncer=true&connection_limit=1&schema=public", {"host": "db", "port": 6543}),
        ("db/app?ssl=require", {"host": "db", "sslmode": "require"}),
        ("db/app?ssl=true&sslmode=verify-full", {"host": "db", "sslmode": "verify-full"}),
        ("db/app?schema=hooks", {"host": "db", "options": "-csearch_path=hooks"}),
        ("db/app?options=-c%20a%3Db&user=me@corp", {"host": "db", "options": "-c a=b", "user": "me@corp"}),
        ("me@corp:pw@db/app", {"host": "db", "user": "me@corp", "password": "pw"}),
        ("me@/app?host=/run/pg", {"host": "/run/pg", "user": "me"}),
        ("me@one:5433,two,[::1]:6/app", {"host": "one,two,::1", "port": "5433,5432,6", "user": "me"}),
        ("/app?host=one:1&host=two:2", {"host": "one,two", "port": "1,2"}),
    ],
)
def test_a_url_is_taken_as_hosts_hand_it_out(load, url, expected):
    config = load("", WEBHOOKD_DATABASE=f"postgres://{url}")
    assert connects_with(config) == expected | {"dbname": "app"}


@given(st.text("@:/?#[],a1", min_size=1, max_size=8), st.sampled_from(["db", "db:5432", "[::1]"]))
def test_a_password_may_hold_any_sign(load, signs, host):
    password = f"Xy{signs}9Zq77"
    config = load("", WEBHOOKD_DATABASE=f"postgresql://app:{password}@{host}/app?application_name=a@b")
    found = connects_with(config)
    assert (found["password"], found["dbname"], found["application_name"]) == (password, "app", "a@b")
    assert password in config.secrets


def test_postgresql_is_reached_through_the_second_of_two_hosts(load, postgres_url):
    url = make_url(postgres_url)
    hosts = f"127.0.0.1:{free_port()},{url.host}:{url.port or 5432}"
    login = f"{url.username}:{url.password or 'Xy@9Zq77'}"
    written = f"postgres://{login}@{hosts}/{url.database}?pgbouncer=true&ssl=prefer"
    database = Database(load("", WEBHOOKD_DATABASE=written).settings.database, "a", Clock())
    name = database.read(lambda connection: connection.exec_driver_sql("SELECT current_database()").scalar())
    database.close()
    assert name == url.database and "9Zq77" not in database.address
