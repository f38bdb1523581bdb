"""The outbox, for Python programs."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import datetime
from functools import cached_property
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec.structs import replace

from webhookd import arguments
from webhookd.arguments import Duration, Every, Id, Time
from webhookd.cipher import Cipher
from webhookd.clock import Clock
from webhookd.config import find_config
from webhookd.config.checks import refine
from webhookd.config.given import GivenConfig, given_database
from webhookd.django import standin
from webhookd.encoding import Secret
from webhookd.errors import ConfigError, FieldError, UsageError
from webhookd.event import Event, Receipt, TenantId
from webhookd.instance import Instance
from webhookd.intake.prepare import Prepared
from webhookd.operations import log, repairs
from webhookd.operations.log import Delivery, Details, State
from webhookd.outbox.database import callers
from webhookd.tenants import endpoints as tenants
from webhookd.tenants import event_types
from webhookd.tenants.endpoints import TenantEndpoint
from webhookd.tenants.links import portal_link, revoke_portal_links

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    from webhookd.operations.trial import Trial
    from webhookd.tenants.portal.mounted import MountedPortal

T = TypeVar("T")

_LONGEST_PAGE = 1000

# For each `testing.capture` under way, the event ids by delivery id. An encrypted outbox keeps only a hash.
captures: dict[object, dict[str, str]] = {}


class TenantEndpoints:
    """`outbox.endpoints`. Pass `tenant` with an id that came from a customer: another's is then not found."""

    def __init__(self, outbox: "Outbox") -> None:
        self._outbox = outbox

    def create(
        self, *, tenant: TenantId, url: Secret, connection: Any = None, **fields: Any
    ) -> TenantEndpoint:
        """The result holds the secret, which cannot be read again.

        The other fields are events, description, headers, enabled, rate_limit, timeout and secret.
        """
        with self._outbox._within(connection) as instance:
            return tenants.create(instance, tenant, arguments.fields({"url": url, **fields}))

    def get(
        self, id: str, *, tenant: TenantId | Every = Every.TENANT, connection: Any = None
    ) -> TenantEndpoint:
        with self._outbox._within(connection) as instance:
            return tenants.get(instance, id, arguments.owner(tenant))

    def list(self, tenant: TenantId, *, connection: Any = None) -> builtins.list[TenantEndpoint]:
        """The oldest first."""
        with self._outbox._within(connection) as instance:
            return tenants.list_(instance, tenant)

    def update(
        self, id: str, *, tenant: TenantId | Every = Every.TENANT, connection: Any = None, **changes: Any
    ) -> TenantEndpoint:
        """Change any of the fields of `create` but the secret. The others stay as they are."""
        with self._outbox._within(connection) as instance:
            return tenants.update(instance, id, arguments.fields(changes), arguments.owner(tenant))

    def delete(self, id: str, *, tenant: TenantId | Every = Every.TENANT, connection: Any = None) -> None:
        """Its pending deliveries are cancelled. Its log stays."""
        with self._outbox._within(connection) as instance:
            tenants.delete(instance, id, arguments.owner(tenant))

    def rotate_secret(
        self,
        id: str,
        *,
        overlap: Duration = "24h",
        tenant: TenantId | Every = Every.TENANT,
        connection: Any = None,
    ) -> TenantEndpoint:
        """The result holds the new secret. The old one signs too, for the length of `overlap`."""
        with self._outbox._within(connection) as instance:
            return tenants.rotate_secret(instance, id, overlap, arguments.owner(tenant))

    def test(
        self,
        id: str,
        event: str | None = None,
        extra: object = None,
        *,
        tenant: TenantId | Every = Every.TENANT,
    ) -> "Trial":
        """Send an event that is marked as a test, and wait for the answer. Nothing is stored."""
        from webhookd.operations import trial

        instance = self._outbox._instance
        own = tenants.get(instance, id, arguments.owner(tenant))
        name = trial.first_taken(instance, own.events) if event is None else event
        dry_run = standin.running() and instance.transport is None
        tried = trial.trial(
            instance,
            arguments.event(name, extra),
            endpoint=id,
            tenant=own.tenant,
            force=True,
            dry_run=dry_run,
        )
        with ThreadPoolExecutor(1) as beside:  # The caller's thread may have an event loop already.
            return beside.submit(asyncio.run, tried).result()[0]


class Outbox:
    """Accepts events for a set of endpoints. Make one and share it, also across a fork."""

    def __init__(
        self,
        *,
        database: Any,
        endpoints: Sequence[Mapping[str, Any]] = (),
        transport: "AsyncBaseTransport | None" = None,
        **settings: Any,
    ) -> None:
        """Open an outbox with no config file. The settings and each endpoint take the same keys as there.

        `database` is a URL, a path, a SQLAlchemy engine, connection or session, or Django's connection.
        `transport` is an httpx transport that gets every attempt, in place of the network. Where a file
        names a secret's variable, the secret itself will do: `encryption_key` for `encryption_key_env`.
        """
        # Django's test database, which may be in memory, is not opened any more than the real one is.
        address = "unused.db" if standin.running() else arguments.address(database)
        config = given_config(address, endpoints=endpoints, transport=transport, **settings)
        self._open(Instance(config, Clock()), transport, database)

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str] | None = None, *, transport: "AsyncBaseTransport | None" = None
    ) -> Self:
        """Open the outbox, creating or upgrading its tables. With no path, look where the commands do."""
        arguments.check_transport(transport)
        outbox = cls.__new__(cls)
        outbox._open(Instance.open(find_config(None if path is None else Path(path))), transport)
        return outbox

    def emit(
        self,
        name: str,
        extra: object = None,
        *,
        tenant: TenantId | None = None,
        session_id: Id | None = None,
        event_id: Id | None = None,
        occurred_at: Time | None = None,
        connection: Any = None,
        redact: bool = True,
    ) -> Receipt:
        """Accept an event. It is on disk on return; or, with `connection`, when the caller commits.

        `extra` is a mapping, a dataclass or a pydantic model. `connection` is a SQLAlchemy Connection or
        Session, or Django's connection. With `tenant`, the event goes to that tenant's endpoints alone.
        """
        event = arguments.event(name, extra, tenant, session_id, event_id, occurred_at, redact)
        return self._accept([event], connection)[0]

    def emit_many(self, events: Iterable[Mapping[str, Any]], *, connection: Any = None) -> list[Receipt]:
        """Accept events in their order, all or none. Each is a mapping of the other arguments of `emit`."""
        return self._accept(arguments.events(events), connection)

    async def aemit(
        self,
        name: str,
        extra: object = None,
        *,
        tenant: TenantId | None = None,
        session_id: Id | None = None,
        event_id: Id | None = None,
        occurred_at: Time | None = None,
        connection: "AsyncConnection | AsyncSession | async_scoped_session[Any] | None" = None,
        redact: bool = True,
    ) -> Receipt:
        """As `emit`, without blocking the event loop."""
        events, receipts = (
            [arguments.event(name, extra, tenant, session_id, event_id, occurred_at, redact)],
            None,
        )
        if connection is not None:
            # A scoped session holds the real one.
            given = connection() if callable(connection) else connection
            if not hasattr(given, "run_sync"):
                raise TypeError("aemit takes an AsyncConnection or AsyncSession; give any other to emit")
            prepared = await asyncio.to_thread(self._prepare, events)
            receipts = await given.run_sync(self._store_within, prepared)
        return self._noted(events, receipts or await asyncio.to_thread(self._instance.accept, events))[0]

    @property
    def endpoints(self) -> TenantEndpoints:
        """Create and manage the endpoints of your tenants."""
        return TenantEndpoints(self)

    def deliveries(
        self,
        *,
        tenant: TenantId | Every = Every.TENANT,
        state: State | None = None,
        endpoint: str | None = None,
        event: str | None = None,
        session_id: Id | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> list[Delivery]:
        """The log, the newest first. For the next page, give the last one's id as `before`."""
        if not isinstance(limit, int) or not 1 <= limit <= _LONGEST_PAGE:
            raise FieldError("limit", f"limit must be a whole number from 1 to {_LONGEST_PAGE}")
        wanted = arguments.log_filter(tenant, state, endpoint, event, session_id)
        return log.deliveries(self._instance, wanted, limit, before=arguments.label("before", before))

    def delivery(self, id: str, *, tenant: TenantId | Every = Every.TENANT) -> Details:
        """One delivery, with its attempts, its payload and its request."""
        return log.show(self._instance, arguments.label("id", id) or "", arguments.owner(tenant))

    def replay(
        self,
        ids: str | Iterable[str] | Every = Every.DELIVERY,
        *,
        tenant: TenantId | Every = Every.TENANT,
        state: State | None = None,
        endpoint: str | None = None,
        event: str | None = None,
        session_id: Id | None = None,
        since: datetime | Duration | None = None,
        to: str | None = None,
        new_id: bool = False,
    ) -> list[str]:
        """Send deliveries again, in their order. Returns the ids under which they will go.

        With no `ids` or `state`, it takes what failed or expired; or, with `to`, the backlog.
        """
        instance, wanted = self._instance, arguments.log_filter(tenant, state, endpoint, event, session_id)
        if since is not None:
            wanted = replace(wanted, since=arguments.since(since, instance.clock.now()))
        if ids is not Every.DELIVERY:
            listed = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
            wanted = replace(wanted, ids=tuple(arguments.label("ids", each) or "" for each in listed))
            if not wanted.ids:
                return []
        if wanted == log.Filter():
            raise UsageError(
                "say which deliveries: give ids, tenant, endpoint, state, event, session_id or since"
            )
        to = arguments.label("to", to)
        return repairs.replay(instance, repairs.to_replay(instance, wanted, to=to), to=to, new_id=new_id)

    def portal(self, *, tenant: Callable[[Any], object]) -> "MountedPortal":
        """The portal, to mount behind the application's own login.

        `tenant` takes the request, and returns the id of the tenant that is signed in, or None for a 403.
        """
        from webhookd.tenants.portal.mounted import MountedPortal

        return MountedPortal(lambda: self._instance, tenant)

    def portal_link(self, tenant: TenantId, *, expires_in: Duration = "1h") -> str:
        """A URL at which whoever has it manages this tenant's endpoints and reads its deliveries."""
        return portal_link(self._instance, tenant, expires_in)

    def revoke_portal_links(self, tenant: TenantId) -> None:
        """End every link that has been made for this tenant. Later ones work."""
        revoke_portal_links(self._instance, tenant)

    def erase_tenant(self, tenant: TenantId) -> None:
        """Delete a tenant's endpoints, events, log and portal links, including what is still pending."""
        tenants.erase(self._instance, tenant)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """Deliver in the background for the length of the block. Leaving waits for attempts in flight."""
        from webhookd.worker import Worker

        if standin.running() and self._real.transport is None:  # The config's endpoints are real ones.
            yield
            return
        if not self._instance.database.migrates:  # Nothing has looked at the tables yet.
            await asyncio.to_thread(self._instance.database.prepare)
        worker = Worker(self._instance)
        running = asyncio.create_task(worker.run())
        try:
            yield
        finally:
            worker.stop()
            await running

    def close(self) -> None:
        """Close the database connections."""
        self._real.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _instance(self) -> Instance:
        return standin.of(self._real).instance(self._real) if standin.running() else self._real

    def _open(self, instance: Instance, transport: "AsyncBaseTransport | None", given: Any = None) -> None:
        instance.transport = transport
        self._real = instance
        try:
            callers.prepare(self._instance.database, None if standin.running() else given)
        except BaseException:
            instance.close()
            raise

    def _transaction(self, given: Any) -> Any:
        """The connection whose transaction a call joins, or None if the call commits by itself."""
        if standin.running() and hasattr(given, "in_atomic_block"):
            standin.of(self._real).join(self._real, given)
            return None
        return given

    def _observe(self, look: Callable[[Instance], T]) -> T:
        """How `testing.capture` reads, which async code may use too."""
        return look(self._instance)

    @contextmanager
    def _within(self, connection: Any) -> Iterator[Instance]:
        given = self._transaction(connection)
        if iscoroutinefunction(getattr(given, "commit", None)):
            raise TypeError(
                "this call cannot use an asynchronous connection or session; "
                "make it inside that one's run_sync, and give it the connection that you get there"
            )
        with nullcontext(self._instance) if given is None else self._instance.within(given) as instance:
            yield instance

    def _accept(self, events: list[Event], connection: Any) -> list[Receipt]:
        given = self._transaction(connection)
        if iscoroutinefunction(getattr(given, "commit", None)):
            raise TypeError("emit cannot use an asynchronous connection or session; give it to aemit")
        receipts = None if given is None or not events else self._store_within(given, self._prepare(events))
        return self._noted(events, receipts or self._instance.accept(events))

    def _noted(self, events: list[Event], receipts: list[Receipt]) -> list[Receipt]:
        config = self._real.config
        for event, receipt in zip(events, receipts, strict=True):
            event_types.warn_of_slip(config, event, receipt, self._warned)
            if event.event_id:
                for ids in list(captures.values()):
                    ids.update(dict.fromkeys(receipt.deliveries.values(), event.event_id))
        return receipts

    @cached_property
    def _warned(self) -> set[tuple[str, bool]]:
        return set()

    def _prepare(self, events: list[Event]) -> list[Prepared]:
        return self._instance.intake.prepare(events, rules_later=True)

    def _store_within(self, given: Any, events: list[Prepared]) -> list[Receipt]:
        instance = self._instance
        with callers.joined(given, instance.database, on_commit=instance.wake_workers) as connection:
            return instance.limits.accept_within(connection, instance.intake, events)


def given_config(
    address: str, /, *, endpoints: Sequence[Mapping[str, Any]] = (), transport: object = None, **settings: Any
) -> GivenConfig:
    """Check the arguments of an Outbox, and open nothing."""
    arguments.check_transport(transport)
    config = GivenConfig(address, endpoints, refine, settings)
    if problem := Cipher(config.current.settings, in_code=True).problem:
        raise ConfigError(problem)
    return config


def migrate(database: Any) -> None:
    """Create or upgrade the outbox's tables, from a migration of the application's own.

    A connection or session that is in a transaction is joined, and the caller commits. Given anything else
    that an Outbox takes as its `database`, the tables are there on return.
    """
    if iscoroutinefunction(getattr(database, "commit", None)):
        raise TypeError("migrate is not asynchronous; call `await connection.run_sync(webhookd.migrate)`")
    if type(database).__name__ == "MockConnection":
        raise UsageError("migrate reads the database as it goes, so it cannot run under Alembic's --sql")
    if callers.is_connection(database):
        callers.upgrade_on(database)
    else:
        callers.upgrade_at(given_database(arguments.address(database)))
