import json

import pytest

from tests.formats import services
from tests.formats.services import DESTINATIONS, as_received, entry_for
from tests.support.events import DELIVERY_ID, MARKUP, NOW, body_for, event, prompt, request_for, tool_result
from tests.support.samples import sample_events
from webhookd.agents.hermes.catalog import KNOWN_EVENTS
from webhookd.agents.hermes.examples import example

NAMES = list(DESTINATIONS)
CHATS = ("slack", "discord", "mattermost", "googlechat", "telegram", "ntfy", "teams", "pagerduty")


def assert_taken(name, out, data):
    reply = DESTINATIONS[name][0](as_received(request_for(out, data), NOW))
    assert reply.status < 300, reply.body


@pytest.mark.parametrize("name", NAMES)
def test_every_sample_and_every_known_event_is_within_the_limits(endpoint, name):
    out = endpoint(**entry_for(name))
    for data in (*sample_events(), *map(example, sorted(KNOWN_EVENTS))):
        assert_taken(name, out, data)


@pytest.mark.parametrize("name", NAMES)
def test_a_10_mb_tool_result_is_within_the_limits(endpoint, name):
    assert_taken(name, endpoint(**entry_for(name)), tool_result('a "line" of output\n' * 500_000))


@pytest.mark.parametrize("text", [MARKUP * 600, "🎉" * 70_000, '"' * 70_000, "<" * 70_000], ids=len)
@pytest.mark.parametrize("name", NAMES)
def test_emoji_and_markup_in_every_place_are_within_the_limits(endpoint, name, text):
    out = endpoint(**entry_for(name))
    label = "".join(filter(str.isprintable, text[:200]))
    everywhere = {"session_id": text, "profile": text, "cwd": text, "tool_name": text, "source": label}
    for data in (tool_result(text), prompt(text), event(label, {text[:300]: text, "b": text})):
        assert_taken(name, out, data)
        assert_taken(name, out, data | everywhere)


@pytest.mark.parametrize("padding", range(5))
@pytest.mark.parametrize("name", CHATS)
def test_a_template_that_writes_too_much_is_cut_cleanly(endpoint, name, padding):
    out = endpoint(**entry_for(name, template="x" * padding + "{{ extra.prompt }}"))
    for text in (MARKUP, "🎉", "&", '"'):
        assert_taken(name, out, prompt(text * 9000))


@pytest.mark.parametrize("name", NAMES)
def test_every_format_works_with_all_that_can_be_left_out_left_out(endpoint, name):
    out = endpoint(**entry_for(name, fields=["hook_event_name"]))
    for known in sorted(KNOWN_EVENTS):
        data = example(known) | {"source": "private-host", "session_id": "private", "profile": "private"}
        assert_taken(name, out, data)
        assert b"private" not in request_for(out, data).body


@pytest.mark.parametrize("odd", [None, 7, True, [1], {"a": 1}, "", 1e300])
@pytest.mark.parametrize("name", ["slack", "otlp"])
def test_values_of_an_unexpected_type_break_no_format(endpoint, name, odd):
    out = endpoint(**entry_for(name))
    for data in map(example, sorted(KNOWN_EVENTS)):
        extra = dict.fromkeys(data["extra"], odd)
        assert_taken(name, out, data | {"tool_name": odd, "tool_input": odd, "extra": extra})


@pytest.mark.parametrize("name", ["github", *CHATS, "loki", "otlp", "cloudevents"])
def test_the_stand_ins_refuse_a_plain_hermes_body(endpoint, name):
    out = endpoint(url=entry_for(name)["url"])
    assert DESTINATIONS[name][0](as_received(request_for(out, event()), NOW)).status >= 400


@pytest.mark.parametrize("end", ["/slack", "/github/", "/slack?thread_id=2"])
def test_discord_gets_its_own_body_at_the_url_that_takes_it(endpoint, end):
    out = endpoint(format="discord", url=entry_for("discord")["url"] + end)
    assert_taken("discord", out, event())
    assert ("thread_id=2" in request_for(out, event()).url) == ("thread_id" in end)


@pytest.mark.parametrize("name", ["mattermost", "googlechat"])
def test_a_prompt_neither_pings_nor_disguises_a_link(endpoint, name):
    text = "@all _@here_ <!channel> <@U1> <users/all> <https://a.example|b> [c](https://d.example) a && b"
    out = endpoint(**entry_for(name))
    assert_taken(name, out, prompt(text))
    assert name != "mattermost" or "\\[c\\](" in body_for(out, prompt(text))["text"]


def test_a_slack_workflow_gets_the_message_in_its_variable_alone(endpoint):
    out = endpoint(**entry_for("slack", options={"variable": "note"}))
    [(variable, text)] = body_for(out, prompt("a && b <!here>")).items()
    assert variable == "note" and "a && b" in text and "<!here>" not in text


def test_github_gets_the_whole_event_under_one_key(endpoint):
    assert body_for(endpoint(**entry_for("github")), event()) == {
        "event_type": "on_session_end",
        "client_payload": {"id": DELIVERY_ID, "data": body_for(endpoint(), event())},
    }
    renamed = endpoint(**entry_for("github", options={"event_type": "turn"}))
    assert body_for(renamed, event())["event_type"] == "turn"


def test_discord_is_asked_to_wait_and_keeps_its_thread(endpoint):
    out = endpoint(format="discord", url="http://127.0.0.1:9/api/webhooks/1/x?wait=false&thread_id=5")
    assert request_for(out, event()).url == "http://127.0.0.1:9/api/webhooks/1/x?thread_id=5&wait=true"


def test_telegram_takes_quoted_and_bare_numbers_alike(endpoint):
    for options in ({"chat_id": -100123, "thread_id": 7}, {"chat_id": "-100123", "thread_id": "7"}):
        body = body_for(endpoint(**entry_for("telegram", options=options)), event())
        assert (body["chat_id"], body["message_thread_id"]) == ("-100123", 7)


def test_ntfy_behind_a_path_gets_json_at_its_root(endpoint):
    out = endpoint(
        format="ntfy", url="http://127.0.0.1:9/ntfy/alerts/?auth=abc", options={"priority": "high"}
    )
    request = request_for(out, event())
    body = json.loads(request.body)
    assert (request.url, body["topic"], body["priority"]) == (
        "http://127.0.0.1:9/ntfy/?auth=abc",
        "alerts",
        4,
    )


def test_loki_gets_labels_and_the_event_as_a_line_at_the_time_it_happened(endpoint):
    out = endpoint(**entry_for("loki", options={"labels": {"team": "ops", "shard": 3}}))
    (stream,) = body_for(out, event(extra={"n": 1}))["streams"]
    labels = {"source": "laptop", "profile": "work", "event": "on_session_end", "team": "ops", "shard": "3"}
    assert stream["stream"] == labels
    ((moment, line),) = stream["values"]
    assert (moment, json.loads(line)["extra"]) == ("1767268800250000000", {"n": 1})


def test_otlps_own_definitions_read_the_record(endpoint):
    out = endpoint(**entry_for("otlp", options={"labels": {"service.name": "agent"}}))
    failed = event("post_tool_call", {"status": "error"}, tool_name="terminal")
    (logs,) = services.otlp_logs(as_received(request_for(out, failed), NOW))
    (record,) = logs.scope_logs[0].log_records

    resource = {each.key: each.value.string_value for each in logs.resource.attributes}
    assert resource == {"service.name": "agent", "source": "laptop", "profile": "work"}
    assert (record.event_name, record.severity_number) == ("post_tool_call", 17)
    assert record.time_unix_nano == 1767268800250000000
    assert {each.key: each.value.string_value for each in record.attributes}["tool_name"] == "terminal"
    assert json.loads(record.body.string_value)["extra"] == {"status": "error"}


def test_the_cloudevents_library_reads_the_event(endpoint):
    request = request_for(endpoint(**entry_for("cloudevents")), event(extra={"n": 1}))
    read = services.cloud_event(as_received(request, NOW))
    assert (read.get_id(), read.get_type(), read.get_subject()) == (DELIVERY_ID, "on_session_end", "s1")
    assert (read.get_source(), read.get_time().timestamp()) == ("/webhookd/laptop/work", 1767268800.25)
    assert read.get_data()["extra"] == {"n": 1}


@pytest.mark.parametrize(
    ("name", "keys", "per_minute"),
    [
        ("wake", {}, 30),
        ("github", {}, 80),
        ("slack", {}, 60),
        ("discord", {}, 30),
        ("telegram", {}, 60),
        ("telegram", {"options": {"chat_id": -100}}, 20),
        ("ntfy", {}, 12),
        ("slack", {"rate_limit": "5/m"}, 5),
    ],
)
def test_each_format_keeps_its_services_pace(endpoint, name, keys, per_minute):
    assert endpoint(**entry_for(name, **keys)).rate_limit * 60 == pytest.approx(per_minute)


@pytest.mark.parametrize("name", CHATS)
def test_chat_messages_expire_after_a_day_unless_the_entry_says_otherwise(endpoint, name):
    assert endpoint(**entry_for(name)).expires_after == 24 * 3600
    assert endpoint(**entry_for(name, expires_after="5m")).expires_after == 300
    assert endpoint(**entry_for(name, expires_after=None)).expires_after is None


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"format": "slak"}, "did you mean slack?"),
        ({"format": "github"}, "needs a token"),
        ({"format": "telegram"}, "needs a chat"),
        ({"format": "template"}, "needs a `template`"),
        ({"template": "{{ cwd }}"}, "did you mean `format: template`?"),
        ({"options": {"priority": 1}}, "takes no options"),
        ({"format": "ntfy", "url": "http://127.0.0.1:9/"}, "must end in an ntfy topic"),
        (entry_for("ntfy", options={"priority": 6}), "must be 1 to 5"),
        (entry_for("ntfy", options={"prority": 1}), "did you mean priority?"),
        (entry_for("telegram", options={"chat_id": 1, "thread_id": "x"}), "must be a whole number"),
        (entry_for("github", options={"event_type": "x" * 101}), "longer than 100"),
        (entry_for("loki", options={"labels": {"a-b": "x"}}), "only letters, digits and _"),
        (entry_for("loki", options={"labels": {f"l{n}": "x" for n in range(13)}}), "Loki takes 15 labels"),
        (entry_for("otlp", options={"labels": ["a"]}), "must be a map"),
        (entry_for("otlp", options={"labels": {"a": "{{ cwd }}"}}), "cannot be a template"),
    ],
)
def test_an_entry_that_its_format_cannot_use_is_held_with_the_fix(problem, keys, complaint):
    assert complaint in problem(**keys)
