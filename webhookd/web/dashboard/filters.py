"""Which deliveries a list shows or a button acts on, as addresses and forms spell it."""

import base64
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from starlette.datastructures import ImmutableMultiDict

from webhookd.errors import UsageError
from webhookd.instance import Instance
from webhookd.operations import figures, log, repairs
from webhookd.web.inputs import Filters, convert

Chosen = dict[str, list[str]]
Action = Literal["replay", "cancel", "dismiss"]

# These narrow a list to the rows that a figure counts, or a button to the delivery as its page showed it.
FLAGS = {
    "recent": "delivered in the last 24 hours",
    "unsent": "not replayed or dismissed",
    "uncopied": "not replayed under a new id",
    "own": "of the config's endpoints",
}
_OF_STATE = ("state", "held", "recent", "unsent", "uncopied")
_KEYS = ("tenant", "endpoint", "state", "held", "event", "session", "since", *FLAGS)
_NAMES = ("tenant", "endpoint")


def chosen(fields: ImmutableMultiDict[str, str]) -> Chosen:
    """A blank field is no filter. Spaces around what was typed are dropped, unless it is a name."""
    found = {key: [v if key in _NAMES else v.strip() for v in fields.getlist(key)] for key in _KEYS}
    return {key: kept for key, values in found.items() if (kept := list(dict.fromkeys(filter(None, values))))}


def without_state(filters: Chosen) -> Chosen:
    """For the list after a repair, when the deliveries no longer have the state by which they were chosen."""
    return {key: values for key, values in filters.items() if key not in _OF_STATE}


def plain(instance: Instance, filters: Chosen) -> log.Filter:
    if not set(filters.get("state", ())) <= set(log.STATES):
        raise UsageError(f"a delivery's state is one of {', '.join(log.STATES)}")
    keys: dict[str, Any] = {key: values for key, values in filters.items() if key not in ("held", *FLAGS)}
    keys |= {key: keys[key][-1] for key in ("tenant", "since") if key in keys}
    return replace(
        convert(keys, Filters).resolve(instance),
        delivered_since=figures.day_began(instance) if "recent" in filters else None,
        unsent="unsent" in filters,
        not_copied="uncopied" in filters,
        not_deleted="recent" in filters or "unsent" in filters,
        of_tenants=False if "own" in filters and "tenant" not in filters else None,
    )


def of_skipped(instance: Instance, filters: Chosen) -> log.Filter:
    found = plain(instance, filters)
    texts = filters.get("session", ())
    return replace(found, session=None, named=texts[0]) if len(texts) == 1 else found


def wanted(instance: Instance, filters: Chosen) -> log.Filter:
    """The search box is the `session` field, and it takes ids too."""
    rest = dict(filters)
    text = rest.pop("session")[0] if len(filters.get("session", ())) == 1 else None
    found = plain(instance, rest)
    if text:
        found = log.named_by(instance, found, text)
    return log.only_held(instance, found) if "held" in filters else found


def selection(instance: Instance, action: Action, among: log.Filter) -> repairs.Selection:
    if action == "replay":
        return repairs.replayable(instance, among, None)  # Where they go is chosen later.
    return (repairs.to_cancel if action == "cancel" else repairs.to_dismiss)(instance, among)


MOST_CONFIRMED = 100_000  # packed, this many fit in a request's body
_LONGEST_UNPACKED = 10 * MOST_CONFIRMED  # bytes; MessagePack writes a number in at most nine


def pack(seqs: Sequence[int]) -> str:
    """The deliveries that a person confirms travel in the form, so that any `serve` can act on them.

    The gaps between sorted numbers are mostly alike, so they compress well.
    """
    gaps = [later - earlier for earlier, later in pairwise([0, *seqs])]
    return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps))).decode()


def unpack(text: str) -> set[int]:
    try:
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), _LONGEST_UNPACKED)
        return set(accumulate(msgspec.msgpack.decode(data, type=list[int])))
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise UsageError("this form does not say which deliveries were confirmed; reload its page") from None
