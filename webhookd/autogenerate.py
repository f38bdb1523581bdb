"""Keeping the outbox's tables out of an application's `alembic revision --autogenerate`.

Alembic loads this file whenever it is imported beside webhookd, so it imports nothing of either.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any


def include_name(name: str | None, type_: str, parent_names: object) -> bool:
    """For the `context.configure` of an Alembic that runs without webhookd's plugin.

    An application that has an `include_name` of its own calls this one from it.
    """
    return not (type_ == "table" and name is not None and name.startswith("webhookd_"))


def _leave_our_tables(context: Any, operations: object) -> Any:
    from alembic.util import PriorityDispatchResult

    applications_filters = context.run_object_filters

    def filters(item: object, name: str | None, type_: str, reflected: bool, compare_to: object) -> bool:
        # A table that the application's models declare is the application's, whatever its name.
        if reflected and compare_to is None and not include_name(name, type_, None):
            return False
        return bool(applications_filters(item, name, type_, reflected, compare_to))

    context.run_object_filters = filters
    return PriorityDispatchResult.CONTINUE


class _Plugin(ModuleType):
    """Alembic wants its entry point to be a module, and before 1.20.1 a collection of them. This is both."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self

    def setup(self, plugin: Any) -> None:
        from alembic.util import DispatchPriority

        plugin.add_autogenerate_comparator(_leave_our_tables, "autogenerate", priority=DispatchPriority.FIRST)


plugin = _Plugin(__name__)
