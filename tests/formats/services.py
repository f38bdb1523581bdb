"""Stand-ins for the hosted services and Loki, and judges built on the real CloudEvents and OTLP libraries.

Each takes a request, refuses it as the service would if it breaks a published limit, and else answers
with the service's success. None shares code with webhookd.
"""

import functools
import re
from urllib.parse import parse_qs, urlsplit

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.receiver import Received, Reply
from tests.support.strict import strict_json


def service(refusal, content_type="application/json"):
    """Turns a failed assertion into an answer of that status, which says what was wrong."""

    def decorate(check):
        @functools.wraps(check)
        def answer(request):
            try:
                assert request.headers["content-type"] == content_type, "content type"
                return check(request, strict_json(request.body))
            except Exception as error:
                return Reply(refusal, repr(error))

        return answer

    return decorate


def _utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


@service(422)
def github(request, body):
    assert re.fullmatch(r"/repos/[\w.-]+/[\w.-]+/dispatches", request.path), "path"
    assert request.headers["authorization"].startswith("Bearer ") and request.headers["user-agent"], "headers"
    assert request.headers["accept"] == "application/vnd.github+json", "accept"
    assert body.keys() <= {"event_type", "client_payload"}, "unknown key"
    assert 1 <= len(body["event_type"]) <= 100, "event_type"
    assert len(body["client_payload"]) <= 10, "more than 10 keys"
    assert len(request.body) < 64_000, "too large"
    return Reply(204)


@service(400)
def slack(request, body):
    assert 1 <= _utf16_length(body["text"]) <= 4000, "length"
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", body["text"]), "a mention, a link or half an entity"
    assert not body.get("link_names"), "would ping"
    return Reply(200, "ok")


@service(400)
def discord(request, body):
    assert not urlsplit(request.path).path.rstrip("/").endswith(("/slack", "/github")), "another's body"
    assert 1 <= _utf16_length(body["content"]) <= 2000, "length"
    assert body["allowed_mentions"] == {"parse": []}, "would ping"
    assert re.match(r"DiscordBot \(.+, .+\)", request.headers["user-agent"]), "User-Agent"
    waits = parse_qs(urlsplit(request.path).query).get("wait") == ["true"]
    return Reply(200, {"id": "1"}) if waits else Reply(204)


@service(400)
def mattermost(request, body):
    assert 1 <= len(body["text"]) <= 16_383, "length"
    assert not re.search(r"(?<![A-Za-z0-9])@\w|<[!@]\w", body["text"]), "would ping"
    assert not re.search(r"<[^\n<|>]+\|[^|\n>]+>", body["text"]), "the server would make a link of it"
    return Reply(200, "ok")


@service(400)
def googlechat(request, body):
    assert body.keys() == {"text"}, "unknown name"
    assert body["text"] and len(request.body) <= 32_000, "length"
    assert not re.search(r"<(users/|https?:)", body["text"]), "a mention or a disguised link"
    return Reply(200, {"name": "spaces/A/messages/1"})


@service(400)
def telegram(request, body):
    assert re.fullmatch(r"/bot[^/]+/sendMessage", request.path), "path"
    assert re.fullmatch(r"-?\d+|@\w+", str(body["chat_id"])), "chat_id"
    assert 1 <= _utf16_length(body["text"].strip()) <= 4096, "length"
    assert "parse_mode" not in body, "markup could be malformed"
    assert not re.search(r"(?<![A-Za-z0-9])@[A-Za-z0-9]", body["text"]), "would notify a user"
    return Reply(200, {"ok": True, "result": {"message_id": 1}})


@service(400)
def ntfy(request, body):
    assert request.path == "/", "JSON goes to the root"
    assert re.fullmatch(r"[\w-]{1,64}", body["topic"]), "topic"
    assert len(request.body) <= 8192, "too large"
    assert 1 <= len(body["message"].encode()) < 4096, "would be an attachment"
    assert body.get("priority", 3) in range(1, 6), "priority"
    return Reply(200, {"id": "x", "topic": body["topic"]})


@service(400)
def loki(request, body):
    assert request.path == "/loki/api/v1/push", "path"
    for stream in body["streams"]:
        assert 1 <= len(stream["stream"]) <= 15, "number of labels"
        for name, value in stream["stream"].items():
            assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,1023}", name), "label name"
            assert 1 <= len(value.encode()) <= 2048, "label value"
        for nanoseconds, line in stream["values"]:
            assert nanoseconds.isdigit(), "the time must be text"
            assert -600 < request.at - int(nanoseconds) / 1e9 < 7 * 86400, "too old or too new"
            assert len(line.encode()) <= 256_000, "line too long"
    return Reply(204)


def otlp_logs(request):
    """Parsed by OTLP's own definitions, which refuse an unknown field or a wrong type."""
    return json_format.Parse(request.body, ExportLogsServiceRequest()).resource_logs


@service(400)
def otlp(request, body):
    assert len(request.body) <= 64 * 1024 * 1024, "too large"
    assert otlp_logs(request)[0].scope_logs[0].log_records, "no record"
    return Reply(200, {"partialSuccess": {}})


def cloud_event(request):
    return from_http_event(HTTPMessage(request.headers, request.body))


@service(400, "application/cloudevents+json")
def cloudevents(request, body):
    assert len(request.body) <= 64 * 1024, "too large"
    assert cloud_event(request).get_data(), "no data"
    return Reply(202)


@service(400)
def standard(request, body):
    assert body.keys() == {"type", "timestamp", "data"}, "keys"
    return Reply(204)


@service(400)
def teams(request, body):
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["type"] == "AdaptiveCard" and attachment["content"]["body"], "no card"
    assert all(block["type"] == "RichTextBlock" for block in attachment["content"]["body"]), "reads Markdown"
    assert len(request.body) < 20_000, "too large"
    return Reply(202)


@service(400)
def pagerduty(request, body):
    assert len(body["routing_key"]) == 32 and len(body["dedup_key"]) <= 255, "keys"
    assert len(request.body) <= 512_000, "too large"
    if body["event_action"] != "resolve":
        payload = body["payload"]
        assert body["event_action"] == "trigger", "event_action"
        assert 1 <= len(payload["summary"]) <= 1024 and payload["source"], "summary and source"
        assert payload["severity"] in ("critical", "error", "warning", "info"), "severity"
    return Reply(202, {"status": "success", "dedup_key": body["dedup_key"]})


@service(400)
def any_json(request, body):
    return Reply(200)


@service(413)
def gateway(request, body):
    assert len(request.body) <= 1024 * 1024, "too large"
    return Reply(202, {"status": "accepted", "route": "r", "delivery_id": body["delivery_id"]})


# By format: who answers, the URL's path, and the other keys that an entry needs.
DESTINATIONS = {
    "hermes": (any_json, "/hook", {}),
    "wake": (gateway, "/webhooks/review", {}),
    "github": (github, "/repos/team/app/dispatches", {"headers": {"Authorization": "Bearer github-words"}}),
    "slack": (slack, "/services/T0/B0/x", {}),
    "discord": (discord, "/api/webhooks/1/x", {}),
    "mattermost": (mattermost, "/hooks/abcdefghijklmnopqrstuvwxyz", {}),
    "googlechat": (googlechat, "/v1/spaces/A/messages?key=x&token=y", {}),
    "telegram": (telegram, "/bot1:x/sendMessage", {"options": {"chat_id": 42}}),
    "ntfy": (ntfy, "/alerts", {}),
    "loki": (loki, "/loki/api/v1/push", {}),
    "otlp": (otlp, "/v1/logs", {}),
    "cloudevents": (cloudevents, "/events", {}),
    "standard": (standard, "/hook", {}),
    "teams": (teams, "/workflows/1/triggers/manual/paths/invoke?sig=x", {}),
    "pagerduty": (pagerduty, "/v2/enqueue", {"options": {"routing_key": "r" * 32}}),
    "template": (any_json, "/hook", {"template": '{"text": "{{ extra }}", "input": {{ tool_input }}}'}),
}


def entry_for(name, origin="http://127.0.0.1:9", **keys):
    _, path, needed = DESTINATIONS[name]
    return {"format": name, "url": origin + path} | needed | keys


def as_received(request, at):
    """A request that was built but not sent, as a receiver would see it."""
    parts = urlsplit(request.url)
    path = parts._replace(scheme="", netloc="").geturl()
    return Received(request.method, path, request.headers, request.body, at, 0)
