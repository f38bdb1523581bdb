"""Doing in the queue what the rule for unanswered prompts has decided."""

from collections.abc import Sequence

from msgspec.structs import replace

from webhookd import jsontext
from webhookd.agents.prompts import Action, Cancel, FollowUp, SendNow
from webhookd.cipher import Cipher
from webhookd.config.model import Config
from webhookd.event import PROMPT_REQUEST
from webhookd.formats import find_format
from webhookd.outbox import Connection
from webhookd.outbox.queue import alerts
from webhookd.outbox.queue.enqueue import NewEvent, as_column, enqueue
from webhookd.policy import Moment


def number_first_alerts(events: Sequence[NewEvent], cipher: Cipher) -> list[NewEvent]:
    """Endpoints with reminders get a copy of a request of their own, in which `extra.reminder` is 0."""
    stored = []
    for event in events:
        if event.name == PROMPT_REQUEST and (
            reminded := {e: id for e, id in event.deliveries.items() if e.reminders}
        ):
            body = jsontext.loads(cipher.open(event.payload))
            body["extra"]["reminder"] = 0
            stored.append(
                replace(event, payload=cipher.seal(jsontext.dumps(body)), deliveries=reminded, overflow={})
            )
            others = {e: id for e, id in event.deliveries.items() if not e.reminders}
            if others or event.overflow:
                stored.append(replace(event, deliveries=others))
        else:
            stored.append(event)
    return stored


def carry_out(
    connection: Connection,
    key: str,
    actions: Sequence[Action],
    config: Config,
    cipher: Cipher,
    moment: Moment,
) -> None:
    """`key` is the prompt's."""
    # This comes first, because cancelling an alert erases what says that it may have arrived.
    follow_ups = [each for each in actions if isinstance(each, FollowUp) and _is_owed(connection, key, each)]
    for action in actions:
        if isinstance(action, Cancel):
            alerts.cancel(connection, key, action.endpoints, action.reason, moment)
        elif isinstance(action, SendNow):
            frozen = [endpoint.name for endpoint in config.endpoints.values() if endpoint.freeze_body]
            alerts.send_now(connection, key, action.outcome, frozen, for_people(config), moment)
    new = [_to_store(each, key, config, cipher) for each in follow_ups]
    seqs = sorted(enqueue(connection, new, moment, room=None))
    if any(isinstance(action, SendNow) for action in actions):
        last_messages = [seq for seq, event in zip(seqs, new, strict=True) if event.name == PROMPT_REQUEST]
        alerts.note_unanswered(connection, last_messages)


def for_people(config: Config) -> list[str]:
    """The endpoints whose messages are webhookd's own sentences, which can say how many they stand for."""
    return [
        endpoint.name
        for endpoint in config.endpoints.values()
        if (endpoint.unanswered_after is not None or endpoint.clear_when_answered)
        and endpoint.template is None
        and not endpoint.freeze_body
        and find_format(endpoint.format).takes_template
    ]


def _is_owed(connection: Connection, key: str, follow_up: FollowUp) -> bool:
    earlier = follow_up.only_after
    return not earlier or alerts.may_have_arrived(connection, key, follow_up.endpoint, earlier)


def _to_store(follow_up: FollowUp, key: str, config: Config, cipher: Cipher) -> NewEvent:
    event = follow_up.event  # The rule made it from redacted events.
    return NewEvent(
        name=event.name,
        session_id=as_column(event.session_id),
        source=event.source or config.settings.source,
        occurred_at=event.occurred_at,
        woken=event.woken,
        hops=event.hops,
        payload=cipher.seal(jsontext.dumps(event.body)),
        deliveries={config.endpoints[follow_up.endpoint]: follow_up.delivery_id},
        prompt=key,
        follows_alert=True,
    )
