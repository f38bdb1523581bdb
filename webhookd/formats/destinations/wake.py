"""A Hermes gateway's webhook route: the `hermes` body within its limits, and what its answers mean."""

from webhookd.formats.base import Format, json_of
from webhookd.outcome import Answer, Gap, Outcome, Result

# The body is frozen because a gateway may refuse an id that comes again with other content.
FORMAT = Format(
    defaults=lambda endpoint: {"freeze_body": True, "max_body": 1024 * 1024, "rate_limit": 30 / 60}
)


# A gateway says 200 also when it did nothing, so its answers are read whichever format an entry has.

# By status code and `status` field: the other keys, which tell a gateway from a receiver that is like one.
_SHAPES: dict[tuple[int, str], list[set[str]]] = {
    (202, "accepted"): [{"route", "delivery_id"}],
    (202, "coalesced"): [{"route", "delivery_id"}],
    (200, "delivered"): [{"route", "target", "delivery_id"}],
    (200, "ignored"): [{"event"}, {"reason", "route"}],
    (200, "duplicate"): [{"delivery_id"}],
    (502, "error"): [{"error", "delivery_id"}],
}
_COMMON = ("ignored", "duplicate")  # Any receiver may say these, so they make none a gateway.
_DETAILS = {
    "accepted": "accepted: Hermes started its agent",
    "coalesced": "coalesced: Hermes will start its agent once for this event and others like it",
    "delivered": "delivered: Hermes passed it on",
    "ignored": "ignored: the Hermes route's events, filters or script turned it down, so no agent ran",
    "duplicate": "duplicate: Hermes had seen this delivery id, and did nothing this time",
    "error": "Hermes could not pass it on to the route's destination",
}
_LOST = (
    "duplicate after a 502: Hermes remembers the id of the attempt that it failed to pass on, "
    "so nothing was delivered; send it again with `webhookd replay --new-id`"
)
_IN_DOUBT = (
    "after a 502, Hermes may have it or may only remember its id; "
    "if it did not arrive, send it again with `webhookd replay --new-id`"
)


def read_gateway(answer: Answer, *, known: bool, uncertain: bool, last_status: int | None) -> Outcome | None:
    """The outcome, if this is how a gateway answers. `known` says that the endpoint is one."""
    if known and last_status == 502 and answer.status == 200 and answer.gap is Gap.CUT:
        return Outcome(Result.REJECTED, 200, f"the answer {Gap.CUT}: {_IN_DOUBT}", gateway=True)
    if b'"status"' not in answer.body:
        return None
    said = json_of(answer)
    word = str(said.get("status"))
    if not any(keys <= said.keys() for keys in _SHAPES.get((answer.status, word), ())):
        return None
    if not known and (word in _COMMON or (word == "error" and said["error"] != "Delivery failed")):
        return None
    if word == "duplicate" and last_status == 502:
        # A 502 that was not in the gateway's own words left the attempt uncertain.
        detail = f"duplicate: {_IN_DOUBT}" if uncertain else _LOST
        return Outcome(Result.REJECTED, answer.status, detail, gateway=True)
    result = Result.UNAVAILABLE if word == "error" else Result.DELIVERED
    return Outcome(result, answer.status, _DETAILS[word], gateway=True)
