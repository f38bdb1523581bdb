"""Buttons on an ntfy alert, and hearing of a tap.

A button posts its token to a second topic, which a worker reads while a prompt is open. So no port is opened.
Tokens are added to a request as it leaves, and worked out again to check a tap. They are never stored.
"""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from webhookd import jsontext, presence
from webhookd.agents.answering import choices, offers
from webhookd.agents.answering.offers import Offer
from webhookd.config.model import Config, Endpoint
from webhookd.errors import EventError
from webhookd.event import PROMPT_REQUEST, Message
from webhookd.formats.body import stored_body
from webhookd.formats.destinations import ntfy
from webhookd.formats.request import plan_for
from webhookd.redaction import MASK
from webhookd.transports import stream

log = logging.getLogger("webhookd")

_PREFIX = "whdtap_"
_TOKEN = re.compile(_PREFIX + r"([0-9a-f]{32})[0-9a-f]{32}")  # the prompt's id, and a signature
_MESSAGE_ID = re.compile(r"[A-Za-z0-9]{12}")
_MOST_BUTTONS, _LONGEST_LABEL = 3, 40
_MOST_LINES = 12  # of a command; a notification shows about as many
_PUSHED_WHOLE = 3500  # bytes; ntfy cuts a message for Firebase and iOS at 4,000, with fields of its own
_MARKDOWN = {"x-markdown", "markdown", "md"}  # headers that make ntfy's apps hide some characters

_LOOK_EVERY = 0.5
_LINGER = 10.0  # seconds for which a topic is still read, since prompts come in runs
_SWEEP_EVERY = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # ntfy allows a request every 5 s for ever
_AFTER_REFUSAL = 60.0  # Quicker tries with a wrong password get the whole address locked out.
_MOST_COMPLAINTS = 20  # in a minute, since anyone who knows the topic can post to it


class Phones:
    def __init__(self, config: Callable[[], Config], transport: httpx.AsyncBaseTransport | None) -> None:
        self._config, self._transport = config, transport

    def with_buttons(self, endpoint: Endpoint, message: Message, body: bytes) -> bytes:
        """The body, with buttons if it tells of a prompt that is open on this machine. It may block."""
        if message.name != PROMPT_REQUEST:
            return body
        extra = stored_body(message)["extra"]
        offer = (
            None if "outcome" in extra else offers.wait_for(self._config().state_dir, extra.get("request_id"))
        )
        if offer is None:
            return body
        alert = jsontext.loads(body)
        for whole in (_shows_whole(endpoint, offer, alert["message"]), False):
            buttons = _buttons(endpoint, offer, whole)
            amended = jsontext.dumps(alert | {"actions": buttons})
            if buttons and len(amended) <= (_PUSHED_WHOLE if whole else ntfy.LARGEST_BODY):
                return amended
        return body

    @staticmethod
    def without_tokens(endpoint: Endpoint, text: str) -> str:
        """For a server's answer, which may quote the request. ntfy's own repeats the buttons whole."""
        return re.sub(rf"{_PREFIX}\w*|{ntfy.answers_topic(endpoint)}", MASK, text)

    async def listen(self) -> None:
        """Read each answering endpoint's second topic, while a prompt is open. It never returns."""
        reading: dict[Endpoint, asyncio.Task[None]] = {}
        needed_until = sweep_at = 0.0
        try:
            while True:
                config, now = self._config(), time.monotonic()
                phones = [each for each in config.endpoints.values() if each.answer and not each.hold]
                if phones and offers.all_open(config.state_dir):
                    needed_until = now + _LINGER
                if now >= sweep_at:
                    offers.sweep(config.state_dir)
                    sweep_at = now + _SWEEP_EVERY
                wanted = phones if now < needed_until else []
                for endpoint in [each for each in reading if each not in wanted]:
                    reading.pop(endpoint).cancel()
                for endpoint in wanted:
                    if endpoint not in reading:
                        topic = _Topic(config.state_dir, endpoint, self._transport)
                        reading[endpoint] = asyncio.create_task(topic.read())
                    elif reading[endpoint].done():
                        reading.pop(endpoint).result()
                await asyncio.sleep(_LOOK_EVERY if phones else _SWEEP_EVERY / 30)
        finally:
            for task in reading.values():
                task.cancel()
            await asyncio.gather(*reading.values(), return_exceptions=True)


def _token(endpoint: Endpoint, offer: Offer, choice: str) -> str:
    return _PREFIX + offer.id + offer.sign("button", endpoint.name, choice)


def _shows_whole(endpoint: Endpoint, offer: Offer, text: str) -> bool:
    """This judges the very text that is sent, so it need not know what may have changed it on the way."""
    prompt = offer.prompt.strip(" \n")
    if not prompt or _MARKDOWN & set(map(str.lower, endpoint.headers)):
        return False
    if not (prompt in text if endpoint.template else text.startswith(prompt + "\n")):
        return False
    if offer.kind == "approval":
        return prompt.count("\n") < _MOST_LINES
    return all(choice in text for choice in offer.choices)


def _buttons(endpoint: Endpoint, offer: Offer, shown_whole: bool) -> list[dict[str, object]]:
    allowed = choices.allowed(offer, shown_whole=shown_whole)
    if len(allowed) > _MOST_BUTTONS or any(len(choice) > _LONGEST_LABEL for choice in allowed):
        return []
    # The endpoint's credentials stay out of a button, or whoever can read the topic would have them.
    url = urlsplit(ntfy.answers_url(endpoint))._replace(query="").geturl()
    return [
        {
            "action": "http",
            "label": choices.label(offer, choice),
            "url": url,
            "body": _token(endpoint, offer, choice),
            # Better that it goes when the agent has the answer, than when ntfy has.
            "clear": not endpoint.clear_when_answered,
        }
        for choice in allowed
    ]


class _Topic:
    """The topic to which one endpoint's buttons post."""

    def __init__(
        self, state_dir: Path, endpoint: Endpoint, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._state_dir, self._endpoint, self._transport = state_dir, endpoint, transport
        name = hashlib.sha256(endpoint.name.encode()).hexdigest()[:16]
        self._bookmark = state_dir / "answering" / f"read-{name}"  # the id of the last message dealt with
        self._seen: deque[str] = deque(maxlen=1000)  # ntfy may repeat a message as a stream begins
        self._complained_at: deque[float] = deque(maxlen=_MOST_COMPLAINTS)

    async def read(self) -> None:
        lock = presence.open_lock(self._bookmark.with_suffix(".lock"))
        try:
            while not presence.try_lock(lock):  # One worker reads for the machine.
                await asyncio.sleep(_LOOK_EVERY)
            pause, said = _FIRST_PAUSE, None
            while True:
                began, refused = time.monotonic(), False
                try:
                    await self._read_until_a_break()
                except stream.Broken as error:
                    refused = error.status in (401, 403)
                    if str(error) != said:
                        advice = "; let its user read the topic that ends in -answers" if refused else ""
                        name, said = self._endpoint.name, str(error)
                        log.warning('endpoint "%s": cannot listen for answers: %s%s', name, said, advice)
                if time.monotonic() - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
                await asyncio.sleep(_AFTER_REFUSAL if refused else pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            presence.close_lock(lock)

    async def _read_until_a_break(self) -> None:
        # An id needs no agreement between clocks. For one that ntfy has forgotten, it sends all that it has.
        since = "all"
        with suppress(OSError, ValueError):
            since = last if _MESSAGE_ID.fullmatch(last := self._bookmark.read_text("ascii")) else since
        topic = httpx.URL(ntfy.answers_url(self._endpoint))
        url = topic.copy_with(path=f"{topic.path}/json").copy_set_param("since", since)
        lines = stream.lines(self._endpoint, url, plan_for(self._endpoint).headers, self._transport)
        async with aclosing(lines):
            async for line in lines:
                try:
                    message = dict(jsontext.loads(line))
                except (ValueError, TypeError, EventError):
                    self._ignore("it is too long, or not a message of ntfy's")
                    continue
                if message.get("event") == "message" and (id := str(message.get("id"))) not in self._seen:
                    self._seen.append(id)
                    await self._take(str(message.get("message")))
                    with suppress(OSError):
                        self._bookmark.write_text(id[:64], "utf-8")

    async def _take(self, text: str) -> None:
        if not (token := _TOKEN.fullmatch(text)):
            return self._ignore("it is not a button's")
        if (offer := offers.find(self._state_dir, token[1])) is None:
            return self._ignore("its prompt has ended, or is not on this machine")
        for choice in offer.choices:
            if hmac.compare_digest(text, _token(self._endpoint, offer, choice)):
                by = self._endpoint.name
                await asyncio.to_thread(choices.pass_on, self._state_dir, offer, choice, by=by, via="ntfy")
                return None
        return self._ignore("it is not from one of this prompt's buttons")

    def _ignore(self, why: str) -> None:
        times, now = self._complained_at, time.monotonic()
        if len(times) < _MOST_COMPLAINTS or now - times[0] > 60:
            times.append(now)
            log.warning('endpoint "%s": an answer changes nothing: %s', self._endpoint.name, why)
