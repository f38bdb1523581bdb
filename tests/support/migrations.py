"""Making each test's new outbox from the SQL that Alembic sent for the first, which is much quicker.

An outbox that already has tables is always migrated by Alembic itself.
"""

import alembic.command
import pytest
from sqlalchemy import event, inspect

_real_upgrade = alembic.command.upgrade
_sent = {}
_ABOUT_MIGRATING = ("test_schema.py", "test_migrate.py", "test_side_by_side.py")


@pytest.fixture(autouse=True)
def _replayed_migrations(request, monkeypatch):
    if request.path.name not in _ABOUT_MIGRATING:
        monkeypatch.setattr(alembic.command, "upgrade", _upgrade)


def _upgrade(config, revision):
    connection = config.attributes["connection"]
    key = connection.dialect.name, config.get_main_option("script_location"), revision
    if inspect(connection).get_table_names():
        _real_upgrade(config, revision)
    elif key in _sent:
        for statement, parameters in _sent[key]:
            connection.exec_driver_sql(statement, parameters).close()
    else:
        _sent[key] = _record(connection, lambda: _real_upgrade(config, revision))


def _record(connection, action):
    statements = []

    def note(_connection, _cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    event.listen(connection, "after_cursor_execute", note)
    try:
        action()
    finally:
        event.remove(connection, "after_cursor_execute", note)
    return statements
