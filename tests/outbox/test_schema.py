import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from webhookd import ConfigError, OutboxError
from webhookd.clock import Clock
from webhookd.outbox import Database, schema
from webhookd.outbox.database import migrate


def definitions(connection):
    """The database's own description of our tables, with what Alembic does not compare."""
    if connection.dialect.name == "sqlite":
        sql = "SELECT sql FROM sqlite_master WHERE name LIKE 'webhookd%' AND tbl_name != 'webhookd_version'"
    else:
        sql = """SELECT indexdef FROM pg_indexes WHERE tablename LIKE 'webhookd%%'
                AND tablename != 'webhookd_version'
            UNION SELECT concat_ws(' ', table_name, column_name, data_type, column_default,
                rank() OVER (PARTITION BY table_name ORDER BY ordinal_position))
            FROM information_schema.columns WHERE table_name LIKE 'webhookd%%'
                AND table_name != 'webhookd_version'"""
    return {"".join(text.split()).replace('"', "") for text in connection.exec_driver_sql(sql).scalars()}


def test_the_migrated_schema_equals_the_declared_one(database):
    def compare(connection):
        context = MigrationContext.configure(connection, opts={"version_table": migrate.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        migrated = definitions(connection)
        for view in inspect(connection).get_view_names():
            connection.exec_driver_sql(f"DROP VIEW {view}")
        schema.metadata.drop_all(connection)
        schema.metadata.create_all(connection)
        assert definitions(connection) == migrated
        assert len(migrated) > len(schema.metadata.tables)

    database.write(compare)


def test_every_table_has_our_prefix(database):
    names = database.read(lambda connection: inspect(connection).get_table_names())
    assert migrate.VERSION_TABLE in names
    assert [name for name in names if not name.startswith("webhookd_")] == []


def test_the_list_of_revisions_matches_the_migrations():
    found = [script.revision for script in ScriptDirectory(str(migrate.scripts())).walk_revisions()]
    assert tuple(reversed(found)) == migrate.REVISIONS


def test_processes_that_start_together_all_succeed(database, database_url):
    program = (
        "import sys, alembic.command; from webhookd.clock import Clock; from webhookd.outbox import Database;"
        "print(flush=True); input(); Database(sys.argv[1], 'mine', Clock()).prepare()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program, database_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)

    assert [(process.communicate()[0], process.returncode) for process in processes] == [("", 0)] * 3
    assert database.read(migrate.revision) == migrate.REVISIONS[-1]


def test_an_outbox_from_a_newer_version_is_refused(database, database_url):
    database.write(lambda c: c.exec_driver_sql("UPDATE webhookd_instance SET oldest_schema = '9999'"))
    database.write(lambda c: c.exec_driver_sql("UPDATE webhookd_version SET version_num = '9999'"))
    again = Database(database_url, "mine", Clock())
    with pytest.raises(OutboxError, match=r"by a newer webhookd.*upgrade webhookd"):
        again.prepare()
    again.close()


def test_another_instances_outbox_is_refused(database, database_url):
    database.prepare()
    other = Database(database_url, "theirs", Clock())
    with pytest.raises(ConfigError, match='belongs to instance "mine"'):
        other.prepare()
    other.close()
