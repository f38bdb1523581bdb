"""libpq's variables in the `.env` beside a config."""

from urllib.parse import urlsplit

import pytest

from webhookd import Outbox

PASSWORD = "a p@ss/word%41"


@pytest.fixture
def login(own_postgres):
    own_postgres.require_password(PASSWORD)
    port = urlsplit(own_postgres.url).port
    return {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "postgres", "PGPASSWORD": PASSWORD}


def test_they_fill_in_what_the_url_leaves_out(project, login):
    def upgrade(url, **variables):
        project.configure(database=url)
        project.dotenv(**login | variables)
        done = project.run("db", "upgrade", env={"PGPASSWORD": "the shell's"}, exits=None)
        assert "p@ss" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    address = f"127.0.0.1:{login['PGPORT']}/postgres"
    assert f"{address} is up to date" in upgrade("postgresql://", PGDATABASE="postgres")
    assert "up to date" in upgrade(f"postgresql://{address}", PGHOST="/nowhere", PGDATABASE="none")
    assert "up to date" in upgrade("postgresql:///postgres", PGHOST="/nowhere,127.0.0.1")
    assert "does not support SSL" in upgrade("postgresql:///postgres", PGSSLMODE="require")
    assert "up to date" in upgrade("postgresql:///postgres?sslmode=disable", PGSSLMODE="require")

    project.write("passwords", f"*:*:*:*:{PASSWORD}\n").chmod(0o600)
    project.dotenv(**login | {"PGPASSWORD": "", "PGPASSFILE": "passwords"})
    with Outbox.from_config(project.config_path) as outbox:  # from another folder
        assert outbox.deliveries() == []


def test_a_service_comes_before_them_as_in_libpq(project, login):
    project.write("services", f"[shop]\nport={login['PGPORT']}\ndbname=postgres\npassword={PASSWORD}\n")
    wrong = {"PGPASSWORD": "wrong", "PGDATABASE": "none"}
    project.dotenv(**login | wrong, PGSERVICE="shop", PGSERVICEFILE="services")
    project.configure(database="postgresql://")

    project.run("db", "upgrade")


def test_they_reach_the_target_of_a_copy(project, login, tmp_path):
    config = project.write("elsewhere/webhookd.yaml", "hooks: {}")
    project.write("elsewhere/.env", "".join(f"{name}='{value}'\n" for name, value in login.items()))

    project.run("db", "copy", "--to", "postgresql:///postgres", "--config", config)
