"""An application that keeps the outbox in its own database, and migrates that without our plugin."""

import io

import pytest
from alembic.command import init, revision, upgrade
from alembic.config import Config
from sqlalchemy import exc, inspect

from webhookd.instance import Instance

ENV = """
import sqlalchemy as sa
import webhookd
from alembic import context

metadata = sa.MetaData()
sa.Table("orders", metadata, sa.Column("id", sa.Integer, primary_key=True))
with sa.create_engine({url!r}, poolclass=sa.NullPool).connect() as connection:
    without_ours = ["alembic.autogenerate.*", "~alembic.autogenerate.webhookd"]
    context.configure(
        connection=connection, target_metadata=metadata, autogenerate_plugins=without_ours, {more}
    )
    with context.begin_transaction():
        context.run_migrations()
"""


@pytest.fixture
def migrate_application(each_rig, receiver, tmp_path):
    each_rig.configure({"url": receiver.url})
    each_rig.emit()
    each_rig.instance.database.write(lambda c: c.exec_driver_sql("CREATE TABLE leftovers (id INTEGER)"))

    def migrate(more=""):
        config = Config(tmp_path / "alembic.ini", stdout=io.StringIO())
        init(config, str(tmp_path / "alembic"))
        url = each_rig.instance.database.url.render_as_string(hide_password=False)
        (tmp_path / "alembic" / "env.py").write_text(ENV.format(url=url, more=more))
        config = Config(tmp_path / "alembic.ini")
        revision(config, autogenerate=True)
        upgrade(config, "head")

    return migrate


def test_include_name_keeps_our_tables_out_of_the_applications_migration(each_rig, migrate_application):
    migrate_application("include_name=webhookd.include_name")

    tables = each_rig.instance.database.read(lambda connection: inspect(connection).get_table_names())
    assert "orders" in tables and "leftovers" not in tables
    assert (each_rig.states(), each_rig.instance.database.warnings()) == (["pending"], [])


def test_without_it_postgres_refuses_the_drop_and_on_sqlite_the_loss_is_reported(
    each_rig, project, migrate_application
):
    if each_rig.instance.database.is_sqlite:
        migrate_application()
        with Instance.open(project.config_path) as later:
            assert "had lost its tables" in later.database.warnings()[0]
    else:
        with pytest.raises(exc.DBAPIError, match="webhookd_needs_this_table_see_include_name"):
            migrate_application()
        assert each_rig.states() == ["pending"]
