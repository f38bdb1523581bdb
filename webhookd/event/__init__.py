"""An event, from the JSON that comes in to the message that a request is made from."""

from webhookd.event.model import MAX_HOPS, OWN_PREFIX, Event, Message, Receipt, Skip, delivery_id
from webhookd.event.parse import label_of, to_event
from webhookd.jsontext import MAX_BYTES

__all__ = [
    "MAX_BYTES",
    "MAX_HOPS",
    "OWN_PREFIX",
    "Event",
    "Message",
    "Receipt",
    "Skip",
    "delivery_id",
    "label_of",
    "to_event",
]
