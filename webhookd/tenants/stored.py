"""A tenant's endpoint as the outbox stores it, and the Endpoint that it stands for."""

import re
import secrets
from collections.abc import Mapping

import msgspec

from webhookd.cipher import Cipher
from webhookd.config.model import Endpoint, Tenants
from webhookd.errors import DamagedError, MissingKeyError

DISABLED_BY_HAND = "disabled by hand"
# A tenant may read this, so it names neither the key nor its variable.
UNREADABLE = "the endpoint cannot be decrypted just now"

_ID = re.compile(r"ep_0000[0-9a-f]{28}")


class Definition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part that is stored encrypted. Every value is literal."""

    url: str
    secret: str
    description: str = ""
    headers: dict[str, str] = {}
    rate_limit: float | None = None  # attempts per second
    timeout: float = Endpoint.timeout
    previous_secret: str | None = None
    previous_secret_until: float | None = None

    def seal(self, cipher: Cipher) -> bytes:
        return cipher.seal(msgspec.json.encode(self))


class StoredEndpoint(msgspec.Struct, frozen=True):
    """One field for each column, in the table's order. Routing an event needs no decryption."""

    id: str
    tenant: str
    created_at: float
    events: tuple[str, ...]
    sealed: bytes
    disabled: str | None = None  # why
    fingerprint: str = ""  # It is new with each save, by which workers see that their copy is old.

    def definition(self, cipher: Cipher) -> Definition:
        """Raises MissingKeyError or DamagedError."""
        return msgspec.json.decode(cipher.open(self.sealed), type=Definition)

    def for_queueing(self) -> Endpoint:
        """As much of the Endpoint as is needed to match an event and to queue it."""
        return Endpoint(
            self.id,
            tenant=self.tenant,
            events=self.events,
            enabled=not self.disabled,
            fingerprint=self.fingerprint,
        )

    def to_endpoint(self, cipher: Cipher, tenants: Tenants, network: Mapping[str, str]) -> Endpoint:
        """If it cannot be decrypted, its `problem` says so, and its deliveries are held."""
        try:
            given, problem = self.definition(cipher), None
        except (MissingKeyError, DamagedError):
            given, problem = Definition(url="", secret=""), UNREADABLE
        return Endpoint(
            self.id,
            tenant=self.tenant,
            events=self.events,
            enabled=not self.disabled,
            fingerprint=self.fingerprint,
            problem=problem,
            url=given.url,
            secret=given.secret,
            previous_secret=given.previous_secret,
            previous_secret_until=given.previous_secret_until,
            headers=given.headers,
            rate_limit=given.rate_limit,
            timeout=given.timeout,
            format="standard",
            signature=("standard",),
            allow_networks=tenants.allow_networks,
            allow_http=tenants.allow_http,
            network=network,
        )


def new_id(now: float) -> str:
    """It begins with the time, so that ids sort by age."""
    return f"ep_{int(now * 1000):015x}{secrets.randbits(68):017x}"


def is_tenants(name: str) -> bool:
    """Whether the name is the id of a tenant's endpoint, which may since have been deleted."""
    return _ID.fullmatch(name) is not None
