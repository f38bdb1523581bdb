"""Django's `flush`, which here empties the outbox too. A TransactionTestCase ends with it.

Ids start again after a flush, so a new customer would otherwise get the endpoints of an old one.
"""

from typing import Any
from unittest import mock

from django.core.management.commands import flush
from django.db import connections

from webhookd.outbox import schema


class Command(flush.Command):  # type: ignore[misc]
    def handle(self, **options: Any) -> None:
        connection = connections[options["database"]]
        ours = schema.metadata.tables.keys() - {schema.instance.name}
        ours &= set(connection.introspection.table_names())
        sql_flush = connection.ops.sql_flush

        def with_ours(style: Any, tables: list[str], **more: Any) -> Any:
            return sql_flush(style, [*tables, *sorted(ours)], **more)

        # Django lists only the tables of models, and has no hook between its question and the deed.
        with mock.patch.object(connection.ops, "sql_flush", with_ours):
            super().handle(**options)
