"""`webhookd add` and `webhookd remove`."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.services import DESTINATIONS
from tests.support.receiver import Reply
from webhookd.agents.hermes import bundle
from webhookd.config import load_config
from webhookd.config.checks import refine
from webhookd.config.editing import yamltext
from webhookd.config.editing.newentry import NewEntry

# Nothing is sent to these: every command that names one has --no-test.
NTFY = "https://ntfy.example.com/my-private-topic"
TELEGRAM = "https://telegram.example.com/bot12345:AAE-abcdefghijklmnopqrstuvwxyz012345/sendMessage"
WORKFLOW = "https://hooks.slack.com/triggers/T0/1/abc"
PLAIN = "https://ci.example.com/hooks/hermes"
SAMPLES = sorted((Path(__file__).parents[1] / "samples" / "configs").iterdir())
COMMENTED = """\
# Sent from the café.
hooks:
    outbound:
    # The first.
    -   name: ci   # ours
        url: https://ci.example.com/
        events: [on_session_end]

# Settings.
webhookd: {retention: {delivered: 1d}}
"""


def endpoints(path):
    return load_config(path, refine).endpoints


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_with_no_config_it_writes_one_with_a_signing_secret_and_sends_a_test(cli, project, make_receiver):
    receiver = make_receiver(strict=True)

    said = cli("add", "ci", f"{receiver.origin}/hooks/ci").stdout

    added = endpoints(project.config_path)["ci"]
    assert (added.events, added.format, added.problem) == (("*",), "hermes", None)
    assert added.secret not in project.config_path.read_text() + said
    assert (project.path / ".env").stat().st_mode & 0o077 == 0
    [request] = receiver.accepted
    assert "x-hermes-signature-256" in request.headers and "delivered" in said


def test_a_failed_test_exits_1_and_keeps_the_endpoint(cli, project, receiver):
    receiver.default = 404

    assert "HTTP 404" in cli("add", "ci", receiver.url, exits=1).stdout
    assert list(endpoints(project.config_path)) == ["ci"]


def test_an_ntfy_server_under_any_name_is_recognised(cli, project, receiver):
    receiver.script(Reply(200, {"healthy": True}))

    cli("add", "phone", f"{receiver.origin}/alerts")

    phone = endpoints(project.config_path)["phone"]
    assert (phone.format, phone.unanswered_after, phone.clear_when_answered) == ("ntfy", 30, True)
    assert phone.events == ("on_human_input_request", "alert:*")
    assert "This is a test" in receiver.requests[1].json["message"]


@pytest.mark.parametrize(
    ("name", "path"),
    [("mattermost", "/hooks/u2x8rkfugj8zbqby9pw3huqnyc"), ("slack", "/a-proxy-for-slack")],
)
def test_a_chat_service_takes_the_test(cli, project, make_receiver, name, path):
    service = make_receiver(DESTINATIONS[name][0])
    named = ["--set", "format=Slack"] * (name == "slack")

    assert "delivered" in cli("add", "team", service.origin + path, *named).stdout

    assert "This is a test" in service.requests[-1].json["text"]
    assert path not in project.config_path.read_text()


@pytest.mark.parametrize(
    ("url", "named", "format", "whole"),
    [
        ("http://collector:4318", "otlp", "otlp", "http://collector:4318/v1/logs"),
        ("https://a.example/otlp/?x=1", "traces", "traces", "https://a.example/otlp/v1/traces?x=1"),
        ("https://a.example/api/public/otel", None, "traces", "https://a.example/api/public/otel/v1/traces"),
        ("http://collector:4318/my/path", "otlp", "otlp", "http://collector:4318/my/path"),
    ],
)
def test_an_otlp_base_gets_the_path_of_its_format(cli, project, url, named, format, whole):
    cli("add", "new", url, "--no-test", *["--set", f"format={named}"] * bool(named))

    added = endpoints(project.config_path)["new"]
    assert (added.format, added.url) == (format, whole)


def test_a_url_in_a_variable_is_recognised_and_stays_there(cli, project):
    project.dotenv(TOPIC_URL=NTFY)

    cli("add", "phone", "${TOPIC_URL}", "--no-test")

    assert endpoints(project.config_path)["phone"].format == "ntfy"
    assert "${TOPIC_URL}" in project.config_path.read_text()


def test_a_phone_with_a_batch_gets_a_digest(cli, project, make_receiver):
    ntfy = make_receiver(DESTINATIONS["ntfy"][0])
    batch = ["--set", "batch.tz=UTC", "--set", 'batch={at: "09:00"}']

    assert "delivered" in cli("add", "phone", f"{ntfy.origin}/alerts", "--set", "format=ntfy", *batch).stdout

    phone = endpoints(project.config_path)["phone"]
    assert (phone.batch.at.hour, str(phone.batch.tz), phone.clear_when_answered) == (9, "UTC", False)


@pytest.mark.parametrize(
    ("url", "settings", "key", "wanted"),
    [
        (NTFY, ["matcher=terminal"], "events", ("on_human_input_request", "alert:*", "post_tool_call")),
        (PLAIN, ["matcher=terminal"], "events", ("summary:turn", "post_tool_call")),
        (PLAIN, ["unanswered_after=1m"], "events", ("summary:turn", "on_human_input_request")),
        (PLAIN, ['template={"a": {{ cwd }}}'], "format", "template"),
        (PLAIN, ["format=cloudevents", "signature=standard"], "signature", ("standard",)),
        (WORKFLOW, ["options.variable=note"], "format", "slack"),
        ("https://a.example/repos/a/b/dispatches", ["headers.Authorization=token x"], "format", "github"),
    ],
)
def test_what_add_fills_in_suits_the_keys_that_were_set(cli, url, settings, key, wanted):
    (home := Path(os.environ["HERMES_HOME"])).mkdir()

    cli("add", "new", url, "--no-test", *(word for each in settings for word in ("--set", each)))

    config = load_config(home / "config.yaml", refine)
    assert (getattr(config.endpoints["new"], key), config.problems) == (wanted, ())


@pytest.mark.parametrize("url", ["http://loki:3100/loki/api/v1/push", "http://collector:4318/v1/logs"])
def test_outside_hermes_a_log_gets_the_applications_events(cli, project, url):
    cli("add", "log", url, "--no-test")
    assert endpoints(project.config_path)["log"].events == ("*",)


@pytest.mark.parametrize("pattern", ["post_?ool_call", "post_[t]ool_cal*"])
def test_the_test_event_fits_a_wildcard(cli, receiver, pattern):
    cli("add", "ci", f"{receiver.origin}/a/b", "--events", pattern)
    assert receiver.requests[-1].json["hook_event_name"] == "post_tool_call"


def test_a_secret_url_stays_out_of_the_config_whatever_the_format(cli, project):
    cli("add", "new", NTFY, "--no-test", "--set", "format=template", "--set", "template={}")
    assert "my-private-topic" not in project.config_path.read_text()


def test_keys_are_set_as_typed_and_every_secret_goes_to_dotenv(cli, project):
    typed = {
        "options.chat_id": "-1001234567890",
        "unanswered_after": "[45s, 5m]",
        "quiet_hours.from": "22:00",
        "quiet_hours.to": "07:00",
        "unless.extra.platform": "no",
        "matcher": "[a-z]+_file",
        "headers.X-Team": "data: #1",
        "headers.X-Api-Key": "it's \\ a $ecret #1",
        "bearer": "bearer-value-123",
    }
    options = [word for pair in typed.items() for word in ("--set", "=".join(pair))]

    said = cli("add", "my chat", TELEGRAM, "--no-test", *options).stdout

    chat = endpoints(project.config_path)["my chat"]
    assert (chat.problem, chat.url, chat.bearer) == (None, TELEGRAM, "bearer-value-123")
    assert dict(chat.headers) == {"X-Team": "data: #1", "X-Api-Key": "it's \\ a $ecret #1"}
    assert (chat.unanswered_after, chat.reminders, chat.quiet_hours.start.hour) == (45, (300,), 22)
    assert (str(chat.options["chat_id"]), chat.unless) == ("-1001234567890", ({"extra.platform": ("no",)},))
    assert chat.matcher.fullmatch("read_file")
    for secret in ("AAE-abc", "$ecret", "bearer-value"):
        assert secret not in project.config_path.read_text() + said


@settings(max_examples=100)
@given(
    st.text(st.characters(codec="utf-8"), max_size=12)
    | st.from_regex(r"[0-9a-fxnoy_.:/-]{1,6}", fullmatch=True)
)
def test_any_text_is_read_back_as_it_was_given(text):
    [entry] = yamltext.load(NewEntry({"name": text, "list": [text]}).item)

    assert str(entry["name"]).lower() == str(entry["list"][0]).lower() == text.lower()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["ci", PLAIN], 'already has an endpoint "ci"'),
        (["new", "ci.example.com"], "must begin with http"),
        ([PLAIN, "new"], "name and then its URL"),
        (["new", TELEGRAM], "add --set options.chat_id=VALUE"),
        (["new", NTFY, "--set", "unanswered_afer=1m"], 'did you mean "unanswered_after"'),
        (["new", NTFY, "--set", "retry.max_attempts=many"], "max_attempts"),
        (["new", NTFY, "--set", "format=slak"], "did you mean slack"),
        (["new", NTFY, "--set", "bearer_env=UNSET_TOKEN"], "UNSET_TOKEN is not set"),
        (["new", NTFY, "--set", "timeout"], "KEY=VALUE"),
        (["new", NTFY, "--set", "omit=[a"], "a list is written"),
        (["new", NTFY, "--events", ""], "events"),
        (["new", WORKFLOW], "add --set options.variable=NAME"),
        (["new", "https://hooks.slack.com/workflows/T0/A0/1/x"], "add --set options.variable=NAME"),
        (["new", "https://events.pagerduty.com/integration/abc/enqueue"], "Events API v2"),
        (["new", "https://events.eu.pagerduty.com/generic/2010-04-15/create_event.json"], "/v2/enqueue"),
        (["new", "http://collector:4318"], "--set format=traces"),
        (["new", "https://otlp-gateway.example.net/otlp/"], "--set format=otlp"),
        (["new", "http://collector:4317", "--set", "format=otlp"], "4318"),
        (["new", "https://api.telegram.org/bot1:x"], "/sendMessage"),
        (["new", "https://discord.com/channels/1/2"], "webhook's URL"),
        (["new", "https://a.webhook.office.com/webhookb2/x"], "workflow"),
        (["new", "https://open.feishu.cn/open-apis/bot/v2/hook/x"], "--set format=template"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(cli, project, arguments, said):
    project.write("webhookd.yaml", COMMENTED)
    before = files(project.path)

    assert said in cli("add", *arguments, "--no-test", exits=2).stderr
    assert files(project.path) == before
    assert os.listdir(project.path) == ["webhookd.yaml"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_remove_undoes_add_to_the_byte_however_the_files_were_saved(cli, project, codec, end):
    project.write("webhookd.yaml", COMMENTED.replace("\n", end).encode(codec))
    project.write(".env", f"# Café{end}KEY=1{end}{end}".encode("cp1252" if codec == "utf-8" else codec))
    before = files(project.path)

    cli("add", "phone", NTFY, "--no-test")

    assert [each.url for each in endpoints(project.config_path).values()] == ["https://ci.example.com/", NTFY]
    lines = project.config_path.read_bytes().decode(codec).split(end)
    assert [line for line in lines if line in COMMENTED.split("\n")] == COMMENTED.split("\n")
    cli("remove", "phone")
    assert {name: raw for name, raw in files(project.path).items() if not name.endswith(".bak")} == before


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_each_entry_of_a_config_as_people_write_it_can_be_removed_and_one_added(cli, project, sample):
    shutil.copy(sample, project.config_path)
    names = list(endpoints(project.config_path))

    cli("add", "added", PLAIN, "--no-test")

    for name in list(names):
        assert list(endpoints(project.config_path)) == [*names, "added"]
        cli("remove", names.pop(names.index(name)))
    assert list(endpoints(project.config_path)) == ["added"]


def test_remove_keeps_variables_that_it_did_not_make_or_that_another_entry_reads(cli, project):
    project.dotenv(TOKEN="a-token-of-my-own", OUTBOUND_A_SECRET="taken-already")
    cli("add", "a", NTFY, "--no-test", "--set", "bearer_env=TOKEN", "--set", "secret=made-by-add")
    cli("add", "b", "${OUTBOUND_A_URL}", "--no-test", "--set", "format=ntfy")

    assert "Removed OUTBOUND_A_SECRET_2 from" in cli("remove", "a").stdout

    names = [line.partition("=")[0] for line in (project.path / ".env").read_text().splitlines()]
    assert names == ["TOKEN", "OUTBOUND_A_SECRET", "OUTBOUND_A_URL"]
    assert 'no endpoint "a"; it has b' in cli("remove", "a", exits=2).stderr


def test_removing_an_endpoint_with_a_backlog_takes_a_yes(cli, project, ci):
    cli("emit", "on_session_end")

    assert "1 pending delivery" in cli("remove", "ci", exits=2).stderr
    assert "webhookd cancel --endpoint ci" in cli("remove", "ci", "--yes").stdout
    assert not endpoints(project.config_path)


def test_removing_a_paused_endpoint_leaves_no_warning_behind(cli, ci):
    cli("pause", "ci")

    cli("remove", "ci")

    assert "while paused" not in cli("status", exits=1).stdout  # It has no endpoint left.


def test_an_entry_that_others_merge_from_is_left_for_a_person_to_remove(cli, project):
    text = f"hooks:\n  outbound:\n  - &a {{name: a, url: '{PLAIN}', events: x}}\n  - {{<<: *a, name: b}}\n"
    project.write("webhookd.yaml", text)

    assert "edit it by hand" in cli("remove", "a", exits=2).stderr
    assert project.config_path.read_text() == text


def test_commands_that_add_at_once_all_succeed(project):
    started = [project.start("add", f"n{number}", NTFY, "--no-test") for number in range(4)]

    assert [process.wait(60) for process in started] == [0] * 4
    assert [each.url for each in endpoints(project.config_path).values()] == [NTFY] * 4


def test_in_hermes_it_uses_the_active_profile_and_installs_only_with_consent(cli):
    root = Path(os.environ["HERMES_HOME"])
    (home := root / "profiles" / "work").mkdir(parents=True)
    (root / "active_profile").write_text("work\n")

    assert "run `webhookd hermes install`" in cli("add", "phone", NTFY, "--no-test").stderr
    assert bundle.record(home) is None
    cli("add", "ci", PLAIN, "--no-test", "--yes")

    added = endpoints(home / "config.yaml")
    assert (added["ci"].events, [each.in_hooks for each in added.values()]) == (
        ("summary:turn",),
        [False] * 2,
    )
    assert bundle.record(home) and not (root / "config.yaml").exists()
