"""The declared keys, as any value meets them, and the keys that an endpoint may add to Hermes's."""

import json
from datetime import time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from webhookd import ConfigError
from webhookd.config import Batch, Endpoint, OAuth2, Price, QuietHours, Settings
from webhookd.config.environment import Environment
from webhookd.config.given import GivenConfig
from webhookd.config.model import TENANT_FIELDS
from webhookd.config.schema import keys_of
from webhookd.errors import EntryError

PROMPTS = "events: [on_human_input_request]\n"
OAUTH2 = "token_url: 'https://login.test/token', client_id: 007, client_secret_env: KEY"


def test_a_program_and_the_file_give_the_same_fields(load):
    entry = {
        "url": "https://example.com/hook",
        "events": ["order.*"],
        "enabled": False,
        "secret": "a secret",
        "headers": {"X-Version": 2},
        "rate_limit": "5/s",
        "order_timeout": 0.5,
        "retry": {"max_attempts": 3, "statuses": [409], "max_delay": None},
        "when": {"extra.total": [1, None]},
        "batch": {"at": "09:00", "tz": "UTC"},
    }
    (endpoint,) = load(json.dumps({"hooks": {"outbound": [entry]}})).endpoints.values()
    (programs,) = GivenConfig("a.db", [entry], lambda each: each).current.endpoints.values()
    for key in (*entry, "name", "fingerprint"):
        assert getattr(programs, key) == getattr(endpoint, key)


def test_a_tenants_value_reaches_no_variable_or_file(monkeypatch):
    monkeypatch.setenv("KEY", "value")
    for name, value in {"secret": "${KEY}", "headers": {"X-A": "${KEY}"}}.items():
        assert TENANT_FIELDS[name][0].read(value) == value
    assert not [key for key in TENANT_FIELDS if key.endswith("_env") or key == "tls"]


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("method: put", "method", "PUT"),
        ("when: ' extra.a > 1, '", "when", "extra.a > 1,"),
        ("when: {failed: yes}", "when", ({"failed": (True,)},)),
        ("success_when: status == 302", "success_when", "status == 302"),
        (PROMPTS + "unanswered_after: [5m, 45s, 15m, 300]", "unanswered_after", 45),
        (PROMPTS + "unanswered_after: 45s, 15m, 5m", "reminders", (300, 900)),
        (PROMPTS + "unanswered_after: 1:30", "unanswered_after", 90),
        (PROMPTS + "clear_when_answered: 'true'", "clear_when_answered", True),
        ("quiet_hours: {from: 22:00, to: 7am}", "quiet_hours", QuietHours(time(22), time(7))),
        (
            "quiet_hours: {from: '12:30 PM', to: '24:00', tz: Europe/Paris}",
            "quiet_hours",
            QuietHours(time(12, 30), time(0), ZoneInfo("Europe/Paris")),
        ),
        ("batch: {}", "batch", Batch(100, 1, 1024**2)),
        (
            "batch: {max: '5', wait: 2m, max_bytes: 1KiB, ndjson: yes}",
            "batch",
            Batch(5, 120, 1024, ndjson=True),
        ),
        ("batch: {at: 09:00, tz: utc}", "batch", Batch(10_000, 1, 64 * 1024**2, time(9), ZoneInfo("UTC"))),
        (
            f"oauth2: {{{OAUTH2}, scope: [a, b], params: {{audience: 1.10}}}}",
            "oauth2",
            OAuth2("https://login.test/token", "007", "the key", "a b", {"audience": "1.10"}),
        ),
        ("url: 'HTTP://h/{{ a | lower }}?b={{ c }}'", "url", "http://h/{{ a | lower }}?b={{ c }}"),
        ("url: tgram://123:abc/@me\nformat: Apprise", "url", "tgram://123:abc/@me"),
        ("proxy: SOCKS5h://127.0.0.1:1080", "proxy", "socks5h://127.0.0.1:1080"),
        *[(f"url: https://{host}/", "url", f"https://{host}/") for host in ("ทดสอบที่.ไทย", "उदाहरण.भारत")],
        ("url: https://น้ำ.ไทย/a", "url", f"https://{'น้ำ.ไทย'.encode('idna').decode()}/a"),
    ],
)
def test_a_key_is_read(entry, keys, field, value):
    config = entry(keys, KEY="the key")
    assert (getattr(config.endpoints["ci"], field), config.problems) == (value, ())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("method: HEAD", "method must be POST, PUT, PATCH, DELETE or GET"),
        ("success_when: 302", "success_when must be an expression in quotes"),
        ("when: [a > 1, b > 1]", "or be one expression in quotes"),
        ("unanswered_after: []", "unanswered_after must be a duration, or a list"),
        ("unanswered_after: [45s, soon]", "unanswered_after must be a duration such as"),
        ("quiet_hours: {from: '22:00'}", "quiet_hours has no to"),
        ("quiet_hours: {from: 1320, to: '07:00'}", "quiet_hours.from must be a time of day"),
        ("quiet_hours: {from: '00:00', to: '24:00'}", "begins and ends at the same time"),
        *[
            (f"batch: {{at: 9am, tz: {tz}}}", "batch.tz must be a time zone")
            for tz in ("Paris", "../x", "Asia")
        ],
        ("batch: {at: 9am, wait: 1s}", "both at and wait"),
        ("batch: {tz: UTC}", "has a tz but no time"),
        ("batch: {max: 0}", "batch.max must be a whole number from 1 to 10000"),
        ("batch: {max_byte: 1}", 'did you mean "max_bytes"'),
        (f"oauth2: {{params: {{a: [b]}}, {OAUTH2}}}", 'oauth2.params needs text for "a"'),
        ("options: [a]", "options must be a map"),
        ("oauth2: {client_id: a}", "oauth2 has no"),
        (f"oauth2: {{{OAUTH2}}}", "KEY is not set; add it to .env"),
        (f"oauth2: {{{OAUTH2}, client_secret: a}}", 'did you mean "client_secret_env"'),
        *[
            (f"url: '{url}'", "only in its path and query")
            for url in (
                *("{{ a }}", "{{ a }}://h/", "http://{{ a }}/", "http://h{{ a }}", "http://h:{{ a }}/"),
                *("http://{{ a }}@h/", "http://h{% if a %}/{% endif %}{{ a }}", "http://h{#/#}{{ a }}"),
            )
        ],
        ("url: 'http://h/a b{{ c }}'", "%20"),
        ("url: tgram://123:abc/1", "url must begin with http:// or https://"),
        ("url: nothing\nformat: apprise", "must be an Apprise URL"),
    ],
)
def test_a_bad_value_holds_the_entry_and_says_what_is_wanted(entry, keys, message):
    hold = entry(keys).endpoints["ci"].hold
    assert hold.startswith('webhookd.yaml:4: endpoint "ci": ') and message in hold


def test_the_settings_of_summaries_and_redaction_are_read(load):
    settings = load("""
        webhookd:
          prices: {gpt-4.1: {input: 2, output: '8', cache_read: .5}, local: {input: 0, output: 0.0000005}}
          session_idle_after: 1h
          stalled_after: 90
          looping_after: '3'
          redact: {keep: 'extra.link, extra.*.key', patterns: 'A{1,2}'}
    """).settings
    assert settings.prices == {"gpt-4.1": Price(2, 8, 0.5), "local": Price(0, 0.0000005)}
    assert (settings.session_idle_after, settings.stalled_after, settings.looping_after) == (3600, 90, 3)
    assert (settings.redact, settings.redact_keep) == (True, ("extra.link", "extra.*.key"))
    assert [pattern.pattern for pattern in settings.redact_patterns] == ["A{1,2}"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("prices: {m: {input: 3}}", r"prices\[...\] has no output"),
        *[
            (f"prices: {{m: {{input: {bad}, output: 1}}}}", "input must be a number")
            for bad in ("$3", -1, ".nan")
        ],
        ("looping_after: 1", "from 2 to"),
        ("stalled_after: 0", "longer than 0s"),
        ("redact: {kep: [extra.a]}", 'did you mean "keep"'),
        ("redact: {keep: [license_key]}", 'did you mean "extra.license_key"'),
    ],
)
def test_a_bad_setting_says_what_is_wanted(load, keys, message):
    with pytest.raises(ConfigError, match=f"^webhookd.yaml:2: .*{message}"):
        load(f"webhookd:\n  {keys}")


NAMES = st.sampled_from(
    [
        *("max", "at", "tz", "from", "to", "statuses", "first_delay", "keep", "patterns", "input", "output"),
        *("token_url", "client_id", "params", "extra.a"),
    ]
)
WORDS = ["", "[", "[a]", "1", "09:00", "UTC", "5/s", "http://h/", "http://[/", "{{", "\0", "\ud800", "\u0663"]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


@given(ANY_JSON)
@example({"statuses": {}})
@example({"statuses": [[500]]})
def test_any_json_is_a_value_or_an_error_that_names_its_key(project, value):
    env = Environment(project.path / ".env")
    for record in (Endpoint, Settings):
        for name, key in keys_of(record).items():
            try:
                key.read(value, env)
            except EntryError as error:
                said = str(error)
                assert said.startswith(name) or said.endswith("is not set; add it to .env")
                assert not said.endswith("must be ")
