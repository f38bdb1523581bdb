"""An application that has migrations of its own, in the database that it shares with the outbox."""

import subprocess
import sys

import pytest
from sqlalchemy import NullPool, create_engine, inspect

ENV = """
import sqlalchemy as sa
from alembic import context

metadata = sa.MetaData()
for name in ("orders", "webhookd_notes"):
    sa.Table(name, metadata, sa.Column("id", sa.Integer, primary_key=True))
with sa.create_engine({url!r}, poolclass=sa.NullPool).connect() as connection:
    wanted = lambda item, name, *rest: name != "spared"
    context.configure(connection=connection, target_metadata=metadata, include_object=wanted)
    with context.begin_transaction():
        context.run_migrations()
    assert context.get_context().connection is connection
"""
REVISION = """
from alembic import op
from webhookd import Outbox

revision, down_revision = "1", None

def upgrade():
    op.execute("CREATE TABLE orders (id INTEGER)")
    {before}
    with Outbox(database={database}, endpoints=[dict(url="http://127.0.0.1:9/", events=["*"])]) as outbox:
        outbox.emit("migrated", connection=op.get_bind())
    op.execute("CREATE TABLE afterwards (id INTEGER)")
"""


@pytest.fixture
def url(database_url):
    return database_url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def engine(url):
    return create_engine(url, poolclass=NullPool)


@pytest.fixture
def alembic(folder, url):
    def run(*arguments):
        done = subprocess.run([sys.executable, "-m", "alembic", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    run("init", "migrations")
    (folder / "migrations" / "env.py").write_text(ENV.format(url=url))
    return run


@pytest.mark.parametrize(
    ("database", "before"),
    [
        ("URL", ""),
        ("URL", "op.execute('INSERT INTO orders VALUES (1)')"),
        ("op.get_bind()", "op.execute('INSERT INTO orders VALUES (1)')"),
    ],
    ids=["url", "url after a write", "connection after a write"],
)
def test_an_outbox_opens_inside_a_revision(alembic, folder, url, engine, open_outbox, database, before):
    revision = REVISION.format(database=database.replace("URL", repr(url)), before=before)
    (folder / "migrations" / "versions" / "1.py").write_text(revision)
    alembic("upgrade", "head")

    assert {"orders", "afterwards"} <= set(inspect(engine).get_table_names())
    assert [delivery.event for delivery in open_outbox(url).deliveries()] == ["migrated"]


def test_autogenerate_leaves_the_outbox_alone_unasked(alembic, url, engine, open_outbox):
    open_outbox(url).emit("kept")
    with engine.begin() as connection:
        for name in ("leftovers", "spared"):
            connection.exec_driver_sql(f"CREATE TABLE {name} (id INTEGER)")
    ours = {name for name in inspect(engine).get_table_names() if name.startswith("webhookd_")}
    alembic("revision", "--autogenerate")
    alembic("upgrade", "head")

    theirs = {"alembic_version", "orders", "spared", "webhookd_notes"}
    assert set(inspect(engine).get_table_names()) == ours | theirs
    assert [delivery.event for delivery in open_outbox(url).deliveries()] == ["kept"]
    assert "No new upgrade operations" in alembic("check")
