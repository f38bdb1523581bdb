"""The checks of the strictest receivers written for Hermes. Shares no code with webhookd."""

import hashlib
import hmac
import json
import re
from datetime import datetime

TOLERANCE = 300
LARGEST_BODY = 1024 * 1024
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?Z")


def objection(request, secret, now):
    """Why a strict receiver refuses the request, as (status, reason); None if it takes it."""
    headers = request.headers
    if len(headers) != len(request.raw_headers):
        return 400, "a header is repeated"
    if request.method != "POST":
        return 405, "not a POST"
    if headers.get("content-type") != "application/json":
        return 415, "the content type is not exactly application/json"
    if "content-length" not in headers or "transfer-encoding" in headers:
        return 411, "no Content-Length"
    if len(request.body) > LARGEST_BODY:
        return 413, "the body is too large"
    if not headers.get("user-agent", "").startswith("Hermes-Agent-Outbound-Webhook"):
        return 403, "unknown user agent"
    if secret is not None and headers.get("x-hermes-signature-256") != signature(secret, request.body):
        return 401, "wrong signature"
    try:
        body = strict_json(request.body)
    except ValueError as error:
        return 400, f"not strict JSON: {error}"
    return _body_objection(body, headers, now)


def signature(secret, body):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def strict_json(data):
    """Parse UTF-8 JSON, refusing NaN, infinities, repeated keys and lone surrogates."""
    value = json.loads(data.decode(), object_pairs_hook=_without_repeats)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    return value


def _without_repeats(pairs):
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return found


def _body_objection(body, headers, now):
    if not isinstance(body, dict):
        return 400, "the body is not an object"
    if not re.fullmatch(r"[0-9a-f]{32}", str(body.get("delivery_id"))):
        return 422, "delivery_id is not 32 lowercase hex digits"
    if headers.get("x-hermes-delivery") != body["delivery_id"]:
        return 422, "X-Hermes-Delivery differs from the body"
    if headers.get("x-hermes-event", "") != body.get("hook_event_name"):
        return 422, "X-Hermes-Event differs from the body"
    if not _UTC_TIME.fullmatch(str(body.get("timestamp"))):
        return 422, "timestamp is not a UTC time"
    if abs(now - datetime.fromisoformat(body["timestamp"]).timestamp()) > TOLERANCE:
        return 401, "timestamp is stale"
    return None
