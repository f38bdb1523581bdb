from pathlib import Path

import pytest

from webhookd.config import Retry, load_config
from webhookd.config.given import GivenConfig
from webhookd.errors import EntryError


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("url: '  HTTPS://Example.com/A '", "url", "https://Example.com/A"),
        ("url: http://[::1]:8080/", "url", "http://[::1]:8080/"),
        ("url: http://my_service:80", "url", "http://my_service:80"),
        ("events: on_session_end", "events", ("on_session_end",)),
        ("events: a, b, a", "events", ("a", "b")),
        ('events: \'["a", "b"]\'', "events", ("a", "b")),
        (
            "events: ['*', 'command:*', agent:start, 404, on]",
            "events",
            ("*", "command:*", "agent:start", "404", "on"),
        ),
        ("secret: ' with spaces '", "secret", " with spaces "),
        ("secret: '0123'", "secret", "0123"),
        ("secret: null", "secret", None),
        ("enabled: 'false'", "enabled", False),
        ("enabled: off", "enabled", False),
        ("enabled:", "enabled", True),
        ("chain: 'Yes'", "chain", True),
        ("freeze_body: 1", "freeze_body", True),
        ("concurrency: '4'", "concurrency", 4),
        ("concurrency: 1_000", "concurrency", 1000),
        ("order: None", "order", "none"),
        ("order_timeout: 1:30", "order_timeout", 90),
        ("rate_limit: 30/m", "rate_limit", 0.5),
        ("expires_after: 1h30m", "expires_after", 5400),
        ("unanswered_after: '0.5'\nevents: '*'", "unanswered_after", 0.5),
        ("max_body: 64KiB", "max_body", 65536),
        ("signature: Standard", "signature", ("standard",)),
        ("headers: {X-Version: 1.10, X-On: on}", "headers", {"X-Version": "1.10", "X-On": "on"}),
        (
            "options: {chat_id: -100123, day: 2026-01-02}",
            "options",
            {"chat_id": -100123, "day": "2026-01-02"},
        ),
        ("fields: []", "fields", ()),
        ("omit: tool_input, extra.result", "omit", ("tool_input", "extra.result")),
        ("unless: {extra: {platform: subagent}}", "unless", ({"extra.platform": ("subagent",)},)),
        ("when: [{extra.a: [1, null]}, {cwd: /x}]", "when", ({"extra.a": (1, None)}, {"cwd": ("/x",)})),
        (
            "retry: {max_attempts: '3', statuses: 409}",
            "retry",
            Retry(max_attempts=3, statuses=frozenset({409})),
        ),
        ("retry: {first_delay: 2h}", "retry", Retry(first_delay=7200, max_delay=7200)),
        ("retry: {max_delay: 0.2}", "retry", Retry(first_delay=0.2, max_delay=0.2)),
    ],
)
def test_a_key_is_read_as_people_write_it(entry, keys, field, value):
    config = entry(keys)
    assert (getattr(config.endpoints["ci"], field), config.problems) == (value, ())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("url: example.com/hook", "url must begin with http:// or https://"),
        ("url: http:///hook", "no valid host"),
        ("url: http://a..b/", "no valid host"),
        ("url: http://[::1/", "no valid host"),
        ("url: http://host:99999/", "port"),
        ("url: http://host:0/", "port"),
        ("url: http://host/a b", "%20"),
        ("url: '${NOWHERE}'", "NOWHERE is not set; add it to .env"),
        ("url: 'http://host/${A:-b}'", "defaults are not supported"),
        ("secret_env: NOWHERE", "NOWHERE is not set; add it to .env"),
        ("secret_env: '${NAME}'", "bare name"),
        ("secret_env:", "bare name"),
        ("secret: 123456", "as a number; put it in quotes"),
        ("secret: no", "as true or false"),
        ("secret: #hash", "has no value"),
        ("secret: !bang x", "tag"),
        ("previous_secret_env: NOWHERE", "NOWHERE is not set"),
        ("bearer_env: NOWHERE", "NOWHERE is not set"),
        ("enabled: maybe", "true or false"),
        ("concurrency: 0", "whole number"),
        ("concurrency: 2.5", "whole number"),
        ("concurrency: true", "whole number"),
        ("order: fifo", "session, endpoint or none"),
        ("rate_limit: 30", "such as 5/s"),
        ("expires_after: -1", "duration"),
        ("expires_after: .inf", "duration"),
        ("max_body: lots", "size"),
        ("retry: 3", "must be a map"),
        ("retry: {max_attemps: 3}", 'did you mean "max_attempts"'),
        ("retry: {statuses: [200]}", "300 to 599"),
        ("retry: {statuses: 409, final_statuses: 409}", "409 in both"),
        ("retry: {first_delay: 1m, max_delay: 1s}", "longer than"),
        ("headers: {'X Y': z}", "not a valid header name"),
        ("headers: {Content-Length: 5}", "belongs to the connection"),
        ("headers: {host: other}", "belongs to the connection"),
        ('headers: {X-A: "a\\r\\nX-B: b"}', "line break"),
        ("headers: {X-A: café}", "outside ASCII"),
        ("headers: {X-A: a, x-a: b}", "twice"),
        ("headers: {X-A: [a]}", "needs text"),
        ("tls: {ca_file: absent.pem}", "missing or unreadable"),
        ("tls: {key_file: .env}", "no cert_file"),
        ("tls: {verify: false}", 'unknown key "verify"'),
        ("proxy: ftp://127.0.0.1:1080", "must begin with http://"),
        ("template: {{ x }}", "put quotes around it"),
        ("when: 5", "must map dotted paths"),
        ("when:", "must map dotted paths"),
        ("unless: {}", "must map dotted paths"),
        ("unless: {extra.platform: []}", "no values"),
        ("unless: {extra.platform:subagent}", "space after the colon"),
        ("unless: {platform: subagent}", 'did you mean "extra.platform"'),
        ("omit:", "is empty"),
        ("omit: {extra: result}", "must be one value"),
        ("omit: [tool_inputs]", 'did you mean "tool_input"'),
        ("omit: [args.command]", 'did you mean "tool_input.command"'),
        ("omit: ['extra.items[0]']", "not a dotted path"),
        ("omit: [cwd profile]", "no event holds"),
        ("fields: [extra..a]", "not a dotted path"),
        *[(f"{slip}: [cwd]", 'did you mean "omit"') for slip in ("omitt", "omti", "Omit", "ommit")],
        ("field: [cwd]", 'did you mean "fields"'),
        ("whne: {cwd: /x}", 'did you mean "when"'),
        ("unles: {cwd: /x}", 'did you mean "unless"'),
        *[(f"{slip}: X", 'did you mean "secret_env"') for slip in ("secretEnv", "secret-env", "secert_env")],
    ],
)
def test_a_bad_entry_is_held_with_its_line_and_cause_and_keeps_its_events(entry, keys, cause):
    config = entry(keys)
    endpoint = config.endpoints["ci"]
    assert endpoint.hold.startswith('webhookd.yaml:4: endpoint "ci": ')
    assert cause in endpoint.hold
    assert endpoint.events == ("on_session_end",)
    assert [(problem.level, problem.message) for problem in config.problems] == [("error", endpoint.hold)]


@pytest.mark.parametrize(
    ("written", "seconds", "warns"),
    [
        *[("'15'", 15, False), ("2.9", 2, False), ("30s", 30, False), ("", 10, False)],
        *[("600", 60, True), ("0", 1, True), ("-5", 1, True), ("soon", 10, True), ("[3]", 10, True)],
    ],
)
def test_timeout_is_whole_seconds_and_clamped_as_in_hermes(entry, written, seconds, warns):
    config = entry(f"timeout: {written}")
    assert config.endpoints["ci"].timeout == seconds
    assert [problem.level for problem in config.problems] == ["warning"] * warns


def test_an_invalid_matcher_matches_only_its_own_text(entry):
    config = entry("matcher: ' term(inal '\nevents: [post_tool_call]")
    matcher = config.endpoints["ci"].matcher
    assert matcher.fullmatch("term(inal") and not matcher.fullmatch("terminal")
    assert "not a valid regular expression" in config.problems[0].message


@pytest.mark.parametrize("written", ["''", "'  '", "", "5", "[terminal]"])
def test_a_blank_or_non_text_matcher_is_no_filter(entry, written):
    endpoint = entry(f"matcher: {written}").endpoints["ci"]
    assert (endpoint.matcher, endpoint.hold) == (None, None)


def test_secret_env_beats_secret_and_never_falls_back_to_it(entry):
    keys = "secret_env: KEY\nsecret: inline"
    assert entry(keys, KEY="from-env").endpoints["ci"].secret == "from-env"
    unset = entry(keys).endpoints["ci"]
    assert unset.secret is None and "KEY is not set" in unset.hold


def test_any_other_unknown_key_only_warns(entry):
    config = entry("timeuot: 3\ndescription: ours")
    assert config.endpoints["ci"].hold is None
    assert [problem.message.split(": ", 2)[2] for problem in config.problems] == [
        'unknown key "description"',
        'unknown key "timeuot"; did you mean "timeout"?',
    ]


def test_a_key_written_twice_holds_the_entry(entry):
    assert '"omit" is written twice' in entry("omit: [cwd]\nomit: [profile]").endpoints["ci"].hold


def test_a_disabled_entry_with_a_fault_is_only_a_warning(entry):
    assert [problem.level for problem in entry("enabled: false\nsecret_env: NOWHERE").problems] == ["warning"]


def test_a_null_limit_counts_as_spelt_out_so_that_it_beats_the_format(entry):
    endpoint = entry("expires_after: null\nrate_limit:\nmax_body: ~\norder:").endpoints["ci"]
    assert endpoint.keys == {"name", "url", "events", "expires_after", "rate_limit", "max_body"}


def test_a_variable_in_a_template_stays_text(entry):
    from jinja2 import Template

    endpoint = entry("template: '${KEY} costs ${{ 1 + 1 }}'", KEY="a{{7*7}}{%b{").endpoints["ci"]
    assert Template(endpoint.template).render() == "a{{7*7}}{%b{ costs $2"


def test_tls_files_are_found_beside_the_config(entry, project):
    path = project.write("certs/ca.pem", "x")
    assert entry("tls: {ca_file: certs/ca.pem}").endpoints["ci"].tls.ca_file == path


def test_a_renewed_certificate_changes_the_fingerprint(entry, project):
    def fingerprint(certificate):
        project.write("client.pem", certificate)
        return entry("tls: {cert_file: client.pem}").endpoints["ci"].fingerprint

    assert fingerprint("old") == fingerprint("old") != fingerprint("new")


def test_an_objection_from_refine_is_placed_on_its_key(entry):
    def refine(endpoint):
        raise EntryError("format", "no such format")

    endpoint = load_config(entry("timeout: 5\nformat: pigeon").path, refine).endpoints["ci"]
    assert endpoint.hold == 'webhookd.yaml:5: endpoint "ci": no such format'


def test_the_fingerprint_follows_meaning_and_variables_but_not_layout(entry):
    def fingerprint(keys, secret="one"):
        return entry(f"{keys}\nsecret_env: KEY", KEY=secret).endpoints["ci"].fingerprint

    assert fingerprint("timeout: 5") == fingerprint("# why\ntimeout: '5'")
    assert fingerprint("timeout: 5") != fingerprint("timeout: 6")
    one, two = fingerprint("timeout: 5"), fingerprint("timeout: 5", "two")
    assert one != two
    assert one[:-3] == two[:-3], "only twelve bits may depend on a secret"


def test_an_unchanged_entry_keeps_the_name_and_fingerprint_that_version_1_0_0_gave_it(project):
    project.write(".env", "KEY=a-secret-key")
    text = Path(__file__).with_name("every-key-of-1.0.0.yaml").read_text()
    endpoints = load_config(project.write("webhookd.yaml", text)).endpoints
    assert {name: endpoint.fingerprint for name, endpoint in endpoints.items()} == {
        "ci.example.com-e0a72e": "fea8e4e71a199b3",
        "everything": "6c525b8759d5b8f",
        "held": "e062f328c445579",
    }


def test_an_unchanged_entry_keeps_the_fingerprint_that_version_1_1_0_gave_it(project):
    project.write(".env", "KEY=a-secret-key")
    text = Path(__file__).with_name("every-key-of-1.1.0.yaml").read_text()
    endpoints = load_config(project.write("webhookd.yaml", text)).endpoints
    assert {name: endpoint.fingerprint for name, endpoint in endpoints.items()} == {
        "digest": "ea5c9308b9fc291",
        "small": "d42f72683a949a1",
        "mail": "bc04d00bb11e725",
        "held": "cf3976fddeb1515",
    }


def test_a_programs_entry_keeps_the_name_and_fingerprint_that_version_1_1_0_gave_it():
    entry = {
        "url": "https://example.com/hook",
        "events": ["order.*", 7],
        "secret": None,
        "enabled": True,
        "timeout": 2.9,
        "headers": {"X-On": True, "X-Version": 1.5},
        "retry": {"first_delay": 1e-3, "max_attempts": 3, "max_delay": None},
        "when": {"extra.total": [1, None, "y"]},
        "rate_limit": None,
    }
    (endpoint,) = GivenConfig("a.db", [entry], lambda each: each).current.endpoints.values()
    assert (endpoint.name, endpoint.fingerprint) == ("example.com-ff6fb2", "8657740cdcce9e9")


def test_a_new_client_secret_changes_the_fingerprint(entry):
    keys = "oauth2: {token_url: 'http://h/', client_id: a, client_secret_env: KEY}"
    one, two = (entry(keys, KEY=secret).endpoints["ci"].fingerprint for secret in ("one", "two"))
    assert one != two and one[:-3] == two[:-3]
