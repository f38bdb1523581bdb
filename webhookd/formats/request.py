"""From a stored event to the request for one attempt: make the body, add the headers, and sign."""

import math
import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote_to_bytes, urlsplit
from weakref import WeakKeyDictionary

import msgspec

from webhookd import __version__, jsontext
from webhookd.config.model import Endpoint
from webhookd.config.secrecy import looks_like_token, names_a_secret, names_an_id
from webhookd.config.signatures import OwnScheme, literal_text
from webhookd.config.urls import show_url
from webhookd.errors import EntryError, NothingToSend, RenderError
from webhookd.event import PROMPT_RESOLVED, Message
from webhookd.formats import Format, escaping, find_format
from webhookd.formats.base import Render, RenderBatch
from webhookd.formats.body import Body, compose, compose_unparsed, fit
from webhookd.redaction import MASK
from webhookd.signing import PRIVATE, PUBLIC, SCHEMES, Headers, Signer, as_shared, own_scheme

# What all requests to one endpoint share, worked out once.

NDJSON = "application/x-ndjson"
_USER_AGENT = f"Hermes-Agent-Outbound-Webhook webhookd/{__version__}"
PER_ATTEMPT = ("Content-Length", "X-Hermes-Event", "X-Hermes-Delivery", "X-Request-ID", "X-Webhookd-Hops")

Address = Callable[[Body], tuple[str, Headers]]


@dataclass(frozen=True, slots=True)
class Plan:
    """Kept in `_plans` while its endpoint exists. So it must not refer to that, or neither would be freed."""

    format: Format
    url: str
    headers: Headers
    address: Address | None  # makes the URL and the headers for one event, if they hold templates
    render: Render
    render_batch: RenderBatch | None  # None: a batch is the usual bodies, as an array or as lines
    counts_hops: bool  # a tenant is no relay, and is not told how its event travelled
    appends_keys: bool  # the body is the stored event with keys added, so the event need not be parsed
    filled_headers: Headers  # those of `tenants.headers` that have fields
    signers: list[Signer]
    overlaps: list[tuple[float, list[Signer]]]  # Until each of these times, old secrets sign too.

    def signers_at(self, now: float) -> list[Signer]:
        for ends, signers in self.overlaps:
            if now < ends:
                return signers
        return self.signers


_plans: WeakKeyDictionary[Endpoint, Plan] = WeakKeyDictionary()


def plan_for(endpoint: Endpoint) -> Plan:
    """Raises EntryError if the entry cannot make requests."""
    try:
        return _plans[endpoint]
    except KeyError:
        pass
    plan = _plans[endpoint] = _new_plan(endpoint)
    return plan


def address_templates(endpoint: Endpoint) -> list[str]:
    """Those of the entry's URL and header values that are templates."""
    if endpoint.tenant is not None or not find_format(endpoint.format).http:
        return []
    return [text for text in (endpoint.url, *endpoint.headers.values()) if "{{" in text]


def _new_plan(endpoint: Endpoint) -> Plan:
    format = find_format(endpoint.format)
    url, basic = _split_credentials(endpoint.url) if format.http else (endpoint.url, None)
    ends = sorted({until for _, until in _old_secrets(endpoint)})
    overlaps = [(each, _signers(endpoint, each)) for each in ends]
    signers = _signers(endpoint, None)
    headers = _headers(endpoint, format, basic, overlaps[0][1] if overlaps else signers)
    filled = [(name, text) for name, text in endpoint.fixed_headers.items() if "{" in text]
    headers = [each for each in headers if each not in filled]
    render = _no_body if endpoint.method == "GET" else format.renderer(endpoint)
    return Plan(
        format=format,
        url=format.url(url),
        headers=headers,
        address=_address(format, url, headers, endpoint) if address_templates(endpoint) else None,
        render=render,
        render_batch=format.batch_renderer(endpoint) if endpoint.batch and format.batch_renderer else None,
        counts_hops=endpoint.tenant is None,
        appends_keys=render is jsontext.dumps and endpoint.fields is None and not endpoint.omit,
        filled_headers=filled,
        signers=signers,
        overlaps=overlaps,
    )


def _no_body(body: Body) -> bytes:
    return b""


def _headers(endpoint: Endpoint, format: Format, basic: str | None, signers: list[Signer]) -> Headers:
    headers = {"Content-Type": "application/json", "User-Agent": _USER_AGENT, **format.headers(endpoint)}
    if endpoint.batch and format.array_type:
        headers["Content-Type"] = NDJSON if endpoint.batch.ndjson else format.array_type
    if endpoint.method == "GET":
        del headers["Content-Type"]
    if authorization := f"Bearer {endpoint.bearer}" if endpoint.bearer else basic:
        headers["Authorization"] = authorization
    signed = [name for sign in signers for name, _ in sign("", "", b"")]
    ours = {name.lower() for name in (*PER_ATTEMPT, *signed)}
    for name in endpoint.headers:
        if name.lower() in ours:
            raise EntryError("headers", f"headers: {name} is set by webhookd; remove it")
    given = (*headers.items(), *endpoint.headers.items(), *endpoint.fixed_headers.items())
    merged = {name.lower(): (name, value) for name, value in given}
    if endpoint.oauth2 and "authorization" in merged:
        raise EntryError(
            "oauth2", "oauth2 sets Authorization; remove bearer_env, that header or the URL's user:password@"
        )
    return list(merged.values())


def _address(format: Format, url: str, headers: Headers, endpoint: Endpoint) -> Address:
    from webhookd.formats.templates.text import header_template, url_template

    fill_url = url_template(url) if "{{" in url else lambda body: url
    fills = {name: header_template(name, text) for name, text in endpoint.headers.items() if "{{" in text}
    return lambda body: (
        format.url(fill_url(body)),
        [(name, fills[name](body) if name in fills else value) for name, value in headers],
    )


def _old_secrets(endpoint: Endpoint) -> list[tuple[str, float]]:
    """Each with the time at which it stops signing. The last is the one that the receiver had first."""
    until = math.inf if endpoint.previous_secret_until is None else endpoint.previous_secret_until
    previous = [(endpoint.previous_secret, until)] if endpoint.previous_secret else []
    return [*endpoint.interim_secrets, *previous]


def _signers(endpoint: Endpoint, until: float | None) -> list[Signer]:
    """With the old secrets that last `until` then. With None, the secret signs alone."""
    if not endpoint.secret:
        return []
    old = [secret for secret, ends in _old_secrets(endpoint) if until is not None and ends >= until]
    # A header with room for one keeps the previous secret to the end of its overlap, since a receiver
    # that has not been changed yet knows no other.
    sole = endpoint.previous_secret if endpoint.previous_secret in old else endpoint.secret
    try:
        return [_signer(endpoint, scheme, [endpoint.secret, *old], sole) for scheme in endpoint.signature]
    except ValueError as error:
        key = "secret_env" if "secret_env" in endpoint.keys else "secret"
        raise EntryError(key, f"cannot sign: {error}") from None


def _signer(endpoint: Endpoint, scheme: str | OwnScheme, secrets: list[str], sole: str) -> Signer:
    """A tenant's secret may be any text. Of the operator's, one that looks like an Ed25519 key is one."""
    is_tenants = endpoint.tenant is not None
    if scheme == "standard":
        return SCHEMES["standard"](list(map(as_shared, secrets)) if is_tenants else secrets)
    if not is_tenants and any(secret.startswith((PRIVATE, PUBLIC)) for secret in secrets):
        raise ValueError(f"an Ed25519 key cannot make a {scheme} signature; use `signature: standard` alone")
    if isinstance(scheme, OwnScheme):
        ordered = [*(secret for secret in secrets if secret != sole), sole]
        return own_scheme(scheme.header, scheme.signs, scheme.value, ordered)
    return SCHEMES[scheme]([sole] if is_tenants else secrets)


def _split_credentials(url: str) -> tuple[str, str | None]:
    """Move `user:password@` out of the URL and into a Basic authorization."""
    authority = urlsplit(url).netloc
    credentials, at, host = authority.rpartition("@")
    if not at:
        return url, None
    pair = unquote_to_bytes(credentials if ":" in credentials else credentials + ":")
    return url.replace(authority, host, 1), "Basic " + b64encode(pair).decode()


# The request for one attempt.

_name_in_header = lru_cache(maxsize=1024)(escaping.header)


class Request(msgspec.Struct):
    url: str
    headers: Headers  # all but Host, in ASCII
    body: bytes
    method: str = "POST"


def build_request(
    endpoint: Endpoint, message: Message, now: float, amend: Callable[[bytes], bytes] | None = None
) -> Request:
    """The request for one delivery. Raises RenderError.

    `amend` adds to the body what may be neither stored nor shown.
    """
    if endpoint.batch:
        return build_batch_request(endpoint, [message], message.delivery_id, now)
    plan = _plan_or_fail(endpoint)
    request = Request(plan.url, plan.headers, _body(endpoint, plan, message, now), endpoint.method)
    if amend:
        request.body = amend(request.body)
    if plan.address:
        request.url, request.headers = plan.address(compose(endpoint, message, now, annotated=True))
    if endpoint.clear_when_answered and message.name == PROMPT_RESOLVED and plan.format.clear_url:
        url = plan.format.clear_url(endpoint, compose(endpoint, message, now, annotated=True))
        request = Request(url, request.headers, b"", "PUT")
    return _signed(request, plan, message.delivery_id, message.name, message.hops, now)


def build_batch_request(
    endpoint: Endpoint, messages: Sequence[Message], batch_id: str, now: float
) -> Request:
    """One request for several deliveries to an endpoint that has `batch`. Raises RenderError."""
    plan = _plan_or_fail(endpoint)
    if plan.render_batch:
        body = plan.render_batch([_member(endpoint, plan, each, now, len(messages)) for each in messages])
    else:
        members = [_body(endpoint, plan, each, now) for each in messages]
        body = _lines(members) if endpoint.batch and endpoint.batch.ndjson else _array(members)
    names = {each.name for each in messages}
    name = names.pop() if len(names) == 1 else "batch"
    hops = max(each.hops for each in messages)
    return _signed(Request(plan.url, plan.headers, body, endpoint.method), plan, batch_id, name, hops, now)


def runs_templates(endpoint: Endpoint) -> bool:
    """Whether filtering or rendering for it runs Jinja, which can take too long for the event loop."""
    expressions = isinstance(endpoint.when, str) or isinstance(endpoint.unless, str)
    return expressions or endpoint.template is not None or bool(address_templates(endpoint))


def _plan_or_fail(endpoint: Endpoint) -> Plan:
    try:
        return plan_for(endpoint)
    except EntryError as error:
        raise RenderError(str(error)) from None


def _body(endpoint: Endpoint, plan: Plan, message: Message, now: float) -> bytes:
    body = compose_unparsed(endpoint, message, now) if plan.appends_keys else None
    if body is None or (endpoint.max_body and len(body) > endpoint.max_body):
        values = compose(endpoint, message, now, annotated=plan.format.takes_template)
        _, body = fit(values, plan.render, endpoint.max_body)
    return body


def _member(endpoint: Endpoint, plan: Plan, message: Message, now: float, batch_size: int) -> Body:
    if plan.format.takes_template:  # a template or a digest picks what it needs, so nothing is shrunk
        return compose(endpoint, message, now, annotated=True)
    try:
        return fit(compose(endpoint, message, now), plan.render, endpoint.max_body)[0]
    except NothingToSend as error:
        # That would cancel every member. Any other error splits the batch, until this event is alone.
        raise error if batch_size == 1 else RenderError(str(error)) from None


def _lines(members: list[bytes]) -> bytes:
    return b"\n".join([*members, b""])


def _array(members: list[bytes]) -> bytes:
    pieces = [piece for member in members for piece in (b", ", member)]
    return b"".join([b"[", *pieces[1:], b"]"])  # one join, so that the members are copied only once


def _signed(request: Request, plan: Plan, request_id: str, name: str, hops: int, now: float) -> Request:
    headers = request.headers = [*request.headers]
    if request.method != "GET":
        headers.append(("Content-Length", str(len(request.body))))
    if plan.format.hermes_headers:
        headers += ("X-Hermes-Event", _name_in_header(name)), ("X-Hermes-Delivery", request_id)
    headers.append(("X-Request-ID", request_id))
    if plan.counts_hops:
        headers.append(("X-Webhookd-Hops", str(hops + 1)))
    for header, text in plan.filled_headers:
        headers.append((header, text.format(id=request_id, timestamp=int(now), event=_name_in_header(name))))
    for sign in plan.signers_at(now):
        headers += sign(request_id, str(int(now)), request.body)
    return request


# A request as it may be displayed.

_EVENT_VALUE = re.compile(r"""\{\{[^{}'"]*\}\}""")  # text in quotes is the entry's own
_URL_SEPARATOR = re.compile("([/?&=])")
_PLACEHOLDER = "\0"


def show_request(endpoint: Endpoint, request: Request) -> Request:
    """Any text of the entry's own may be a credential, so it is masked. A value from the event has been
    redacted already, so it is shown where it makes up a whole header, step of the path or value in the query.
    """
    url, headers = _shown_url(endpoint, request.url), _shown_headers(endpoint, request.headers)
    return Request(url, headers, request.body, request.method)


def _shown_url(endpoint: Endpoint, url: str) -> str:
    masked = show_url(url)
    if not address_templates(endpoint):
        return masked
    written = _EVENT_VALUE.sub(_PLACEHOLDER, endpoint.url)
    template, filled, shown = (_URL_SEPARATOR.split(each) for each in (written, url, masked))
    if "{%" in written or not template[1::2] == filled[1::2] == shown[1::2]:
        return masked  # there is no telling which part came from where
    parts = zip(template, filled, shown, strict=True)
    return "".join(value if own == _PLACEHOLDER else mask for own, value, mask in parts)


def is_credential(name: str, text: str) -> bool:
    """Of `tenants.headers`, which every tenant is sent. Most say what the request is, and are shown."""
    words = literal_text(text).split()
    if not words or names_an_id(name) or name.lower() == "user-agent":
        return False
    return names_a_secret(name) or any(map(looks_like_token, words))


def _shown_headers(endpoint: Endpoint, headers: Headers) -> Headers:
    from_event = set(filter(_EVENT_VALUE.fullmatch, address_templates(endpoint)))
    own = {name.lower() for name, text in endpoint.headers.items() if text not in from_event}
    fixed = {name.lower() for name, text in endpoint.fixed_headers.items() if is_credential(name, text)}
    private = {"authorization", *own, *fixed} - {"content-type"}
    shown = [(name, MASK if name.lower() in private else value) for name, value in headers]
    return [*shown, ("Authorization", MASK)] if endpoint.oauth2 else shown  # the HTTP client adds the token
