"""What came of one attempt."""

from enum import StrEnum

import msgspec

MOST_READ = 64 * 1024  # of an answer's head, and again of its body


class Result(StrEnum):
    """The values are stored in the attempt log and shown to users."""

    DELIVERED = "delivered"
    DOWN = "down"  # no connection, or 429: retry, and nothing overtakes
    UNAVAILABLE = "unavailable"  # 502, 503, 504: as DOWN, but as ERROR while other deliveries succeed
    ERROR = "error"  # retry; after order_timeout of this, the next in line is tried as a probe
    GONE = "gone"  # pause the endpoint and keep its backlog
    REJECTED = "rejected"  # failed at once
    UNKNOWN = "unknown"  # the worker was lost while it held the lease


class Gap(StrEnum):
    """Why an answer's body is not all that the receiver said. The values follow "the answer"."""

    CUT = "was cut short"
    LONG = "is longer than 64 KiB"
    PACKED = "is compressed in a way that webhookd cannot read"


class Answer(msgspec.Struct, frozen=True):
    """An HTTP response. Header names are lower case, and the body is its first 64 KiB, decompressed."""

    status: int
    headers: dict[str, str]
    body: bytes
    gap: Gap | None = None
    repeated: bool = False  # the request was sent twice to get it


class Outcome(msgspec.Struct, frozen=True):
    result: Result
    status: int | None = None
    detail: str = ""  # in plain words; empty for a plain success
    retry_after: float | None = None  # seconds for which the whole endpoint should rest
    uncertain: bool = False  # the receiver may have acted on the request, though it did not say so
    gateway: bool = False  # the receiver answered as a Hermes gateway does
    refused: bool = False  # a tenant's receiver turned down this event, and may well take others
