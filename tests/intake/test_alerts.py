"""Unanswered prompts: reminders, the last message, and clearing an alert."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine

from tests.support.receiver import Reply
from tests.support.servers import ntfy_messages, ntfy_server
from tests.support.waiting import eventually
from webhookd import Outbox
from webhookd.operations import repairs
from webhookd.outbox.history import tallies

REQUEST, RESOLVED = "on_human_input_request", "on_human_input_resolved"
REMINDING = {"unanswered_after": ["45s", "5m", "15m"]}
CLEARING = {"unanswered_after": "45s", "clear_when_answered": True}


class Phone:
    """One prompt, and the endpoints that hear of it."""

    def __init__(self, rig, receiver):
        self.rig, self.receiver = rig, receiver

    def configure(self, *entries, **settings):
        common = {"url": self.receiver.url, "events": [REQUEST]}
        self.rig.configure(*(common | entry for entry in entries), **settings)

    def ask(self, **extra):
        return self.rig.emit(name=REQUEST, request_id="r", **{"prompt": "Ship it?"} | extra)[0]

    def end(self, outcome):
        self.rig.emit(name=RESOLVED, request_id="r", outcome=outcome)

    def ignore(self, count):
        """Prompts that time out one after the other, while nothing is sent."""
        for n in range(count):
            self.rig.emit(name=REQUEST, request_id=n, kind="approval", prompt=f"old {n}")
            self.pass_time(60)
            self.rig.emit(name=RESOLVED, request_id=n, outcome="timeout")
            self.pass_time(60)

    def pass_time(self, seconds):
        self.rig.advance(seconds)
        instance = self.rig.instance

        def fire(connection):
            moment = instance.database.moment(connection)
            instance.intake.act_on_deadlines(connection, moment, until=moment.now)

        instance.database.write(fire)

    def wait(self, seconds):
        """Let time pass, and send what has become due."""
        self.pass_time(seconds)
        self.rig.start()
        eventually(
            lambda: all("person" in (row.waiting or "") for row in self.rig.deliveries(state="pending"))
        )
        self.rig.stop()

    def heard(self):
        bodies = [request.json for request in self.receiver.requests]
        return [(b["hook_event_name"], b["extra"].get("reminder"), b["extra"].get("outcome")) for b in bodies]

    def titles(self):
        return [request.json["title"].partition(" · ")[0] for request in self.receiver.requests]

    def cancelled(self):
        counts = self.rig.instance.database.read(lambda connection: tallies.between(connection, 0, 0))
        return counts["ci"][0]["ended:cancelled"]


@pytest.fixture
def phone(each_rig, receiver):
    return Phone(each_rig, receiver)


def test_reminders_follow_the_alert_each_at_its_time(phone):
    phone.configure(REMINDING)
    phone.ask()
    counts = []
    for seconds in (30, 20, 200, 60, 500, 100, 86400):
        phone.wait(seconds)
        counts.append(len(phone.heard()))

    assert counts == [0, 1, 1, 2, 2, 3, 3]
    assert phone.heard() == [(REQUEST, number, None) for number in range(3)]
    assert {request.json["extra"]["prompt"] for request in phone.receiver.requests} == {"Ship it?"}


def test_an_endpoint_without_reminders_gets_one_plain_alert(phone):
    phone.configure(REMINDING, {"name": "plain", "unanswered_after": "10s"})
    phone.ask()
    phone.wait(20)
    phone.end("once")
    phone.wait(3600)

    assert phone.heard() == [(REQUEST, None, None)]


def test_an_answer_drops_the_reminders_that_are_left(phone):
    phone.configure(REMINDING)
    phone.ask()
    phone.wait(50)
    phone.end("once")
    phone.wait(3600)

    assert phone.heard() == [(REQUEST, 0, None)]


def test_of_reminders_that_were_missed_only_the_latest_goes(phone):
    phone.configure(REMINDING)
    phone.ask()
    phone.wait(50)
    phone.wait(3600)

    assert phone.heard() == [(REQUEST, 0, None), (REQUEST, 2, None)]


@pytest.mark.parametrize(("waits", "earlier"), [((), 0), ((50,), 1), ((50, 300, 600), 3)])
def test_a_timeout_sends_one_last_message(phone, waits, earlier):
    phone.configure(REMINDING)
    phone.ask()
    for seconds in waits:
        phone.wait(seconds)
    for _ in range(2):
        phone.end("timeout")
    phone.wait(3600)

    assert phone.heard() == [*((REQUEST, n, None) for n in range(earlier)), (REQUEST, earlier, "timeout")]


def test_only_an_endpoint_that_was_alerted_is_told_of_the_answer(phone):
    phone.configure(CLEARING, CLEARING | {"name": "later", "events": ["*"], "unanswered_after": "10m"})
    phone.ask()
    phone.wait(50)
    for _ in range(2):
        phone.end("once")
    phone.wait(3600)

    assert phone.heard() == [(REQUEST, None, None), (RESOLVED, None, "once")]
    assert (phone.rig.states(endpoint="ci"), phone.rig.states(endpoint="later")) == (
        ["delivered"] * 2,
        ["cancelled"],
    )


def test_an_alert_that_was_refused_is_not_cleared(phone):
    phone.configure(CLEARING)
    phone.receiver.script(400)
    phone.ask()
    phone.wait(50)
    phone.end("once")
    phone.wait(1)

    assert phone.rig.states() == ["failed"]


def test_the_clearing_does_not_overtake_an_alert_that_is_being_sent(phone):
    phone.configure({"clear_when_answered": True})
    phone.receiver.script(Reply(200, after=0.7))
    phone.ask()
    phone.rig.start()
    phone.receiver.wait_for(1)
    phone.end("once")
    phone.receiver.wait_for(2)

    assert phone.rig.states()[0] == "delivered"
    assert phone.heard() == [(REQUEST, None, None), (RESOLVED, None, "once")]


def test_a_waiting_prompt_is_redacted_and_encrypted(phone):
    phone.rig.project.dotenv(KEY="k" * 40)
    phone.configure(REMINDING, encryption_key_env="KEY")
    phone.ask(prompt="deploy with ghp_" + "aB3dE" * 8, blob="x" * 100_000)
    [state] = phone.rig.instance.database.read(
        lambda connection: (
            connection.exec_driver_sql("SELECT state FROM webhookd_rule_states").scalars().all()
        )
    )
    plain = phone.rig.instance.intake.cipher.open(state)

    assert b"deploy" not in state
    assert b"deploy with [redacted]" in plain
    assert len(plain) < 4096


def test_an_answered_alert_is_counted_as_cancelled(phone):
    phone.configure({"unanswered_after": "45s"})
    phone.ask()
    phone.end("once")

    assert (phone.rig.states(), phone.cancelled()) == (["cancelled"], 1)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("first_to_commit", [REQUEST, RESOLVED])
def test_a_prompt_and_its_answer_in_overlapping_transactions(phone, database_url, first_to_commit):
    phone.configure({"unanswered_after": "45s"})
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with (
        Outbox.from_config(phone.rig.project.config_path) as outbox,
        engine.connect() as a,
        engine.connect() as b,
    ):
        outbox.emit(REQUEST, {"request_id": "r"}, connection=a)
        outbox.emit(RESOLVED, {"request_id": "r", "outcome": "once"}, connection=b)
        for connection in (a, b) if first_to_commit == REQUEST else (b, a):
            connection.commit()
            phone.wait(0)
    engine.dispose()
    phone.wait(3600)

    assert (phone.heard(), phone.rig.states(), phone.cancelled()) == ([], ["cancelled"], 1)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_prompts_that_race_their_answers_are_all_cancelled(phone):
    phone.configure({"unanswered_after": "45s"})
    together = threading.Barrier(2, timeout=30)

    def emit(name):
        for number in range(20):
            together.wait()
            phone.rig.emit(name=name, request_id=number, outcome="once")

    threads = [threading.Thread(target=emit, args=(name,)) for name in (REQUEST, RESOLVED)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert (phone.rig.states(), phone.cancelled()) == (["cancelled"] * 20, 20)


@pytest.mark.parametrize("outcome", ["timeout", "timed_out", "transport_timeout"])
def test_a_phone_is_not_cleared_of_a_prompt_that_nobody_answered(phone, outcome):
    phone.configure(CLEARING | {"format": "ntfy", "url": f"{phone.receiver.origin}/topic"})
    phone.ask(kind="approval")
    phone.wait(50)
    phone.end(outcome)
    phone.wait(3600)

    assert [request.path for request in phone.receiver.requests] == ["/", "/"]
    alert, last = (request.json for request in phone.receiver.requests)
    assert last["title"].startswith("Timed out waiting for approval")
    assert last["sequence_id"] == alert["sequence_id"]


def test_pagerduty_keeps_the_alert_of_a_prompt_that_nobody_answered(phone):
    phone.configure(CLEARING | {"format": "pagerduty", "options": {"routing_key": "k" * 32}})
    phone.ask()
    phone.wait(50)
    phone.end("timeout")
    phone.wait(3600)

    assert [request.json["event_action"] for request in phone.receiver.requests] == ["trigger"] * 2


def quiet_for_two_hours():
    start, end = (datetime.now(UTC) + timedelta(hours=hours) for hours in (-1, 2))
    return {"quiet_hours": {"from": f"{start:%H:%M}", "to": f"{end:%H:%M}", "tz": "UTC"}}


def on_ntfy(origin):
    return CLEARING | {"format": "ntfy", "url": f"{origin}/topic", "rate_limit": "20/s"}


@pytest.mark.parametrize("cause", ["quiet hours", "a pause", "no worker"])
def test_an_alert_that_has_not_gone_gives_way_to_its_reminder(phone, cause):
    phone.configure(REMINDING | (quiet_for_two_hours() if cause == "quiet hours" else {}))
    if cause == "a pause":
        repairs.pause(phone.rig.instance, "ci")
    phone.ask()
    for seconds in () if cause == "no worker" else (50, 300, 600):
        phone.pass_time(seconds)
    if cause == "a pause":
        repairs.resume(phone.rig.instance, "ci")
    phone.wait(3 * 3600)

    assert phone.heard() == [(REQUEST, 2, None)]


def test_a_worker_that_starts_sends_the_reminder_and_not_the_alert_that_was_left(phone):
    phone.configure(REMINDING)
    phone.ask()
    phone.pass_time(50)
    phone.rig.advance(300)
    phone.rig.start()
    eventually(lambda: (REQUEST, 1, None) in phone.heard())

    assert phone.heard() == [(REQUEST, 1, None)]


def test_an_alert_that_may_have_arrived_is_cleared_though_a_reminder_took_its_place(phone):
    phone.configure(REMINDING | {"clear_when_answered": True, "timeout": 1, "retry": {"first_delay": "1m"}})
    phone.receiver.script(Reply(200, after=3))
    phone.ask()
    phone.pass_time(50)
    phone.rig.start()
    phone.rig.wait_for_attempts(1)
    phone.rig.stop()
    phone.pass_time(300)
    phone.pass_time(600)
    phone.end("once")
    phone.wait(1)

    assert phone.heard() == [(REQUEST, 0, None), (RESOLVED, None, "once")]


@pytest.mark.parametrize("entry", [{}, REMINDING, {"clear_when_answered": False}, "quiet hours"])
def test_a_live_prompt_goes_first_and_one_message_counts_those_that_timed_out(phone, entry):
    phone.configure(
        on_ntfy(phone.receiver.origin) | (entry if entry != "quiet hours" else quiet_for_two_hours())
    )
    phone.ignore(10)
    phone.rig.advance(3 * 3600)
    phone.ask(kind="approval")
    phone.wait(50)

    assert phone.titles() == [
        "Waiting for approval",
        "Timed out waiting for approval, and 9 more prompts went unanswered",
    ]
    assert "old 9" in phone.receiver.requests[1].json["message"]


def test_a_phone_that_was_offline_gets_two_messages(phone, tmp_path):
    with ntfy_server(tmp_path) as server:
        phone.configure(on_ntfy(phone.receiver.origin))
        phone.receiver.script(*[503] * 100)
        phone.ignore(5)
        phone.rig.start()
        phone.receiver.wait_for(1)
        phone.rig.stop()
        for n in range(5, 10):
            phone.rig.emit(name=REQUEST, request_id=n, kind="approval")
            phone.rig.emit(name=RESOLVED, request_id=n, outcome="timeout")
        phone.rig.advance(20 * 3600)
        phone.configure(on_ntfy(server.origin))
        phone.ask(kind="approval")
        phone.wait(50)

        assert [message["title"].partition(" · ")[0] for message in ntfy_messages(server, "topic")] == [
            "Waiting for approval",
            "Timed out waiting for approval, and 9 more prompts went unanswered",
        ]


@pytest.mark.parametrize("refused_once", [False, True])
def test_a_live_prompt_goes_ahead_of_other_events_that_wait(phone, refused_once):
    phone.configure(on_ntfy(phone.receiver.origin) | {"events": ["*"], "retry": {"first_delay": "1m"}})
    if refused_once:
        phone.receiver.script(500)
    for n in range(5):
        phone.rig.emit(session=f"s{n}")
    phone.ask(kind="approval")
    phone.pass_time(50)
    if refused_once:
        phone.configure(
            on_ntfy(phone.receiver.origin)
            | {"events": ["*"], "rate_limit": "1/m", "retry": {"first_delay": "1m"}}
        )
        phone.rig.start()
        phone.rig.wait_for_attempts(1, place=5)
        phone.rig.stop()
        phone.rig.advance(120)
    phone.rig.start()
    phone.receiver.wait_for(1 + refused_once)

    assert phone.titles()[: 1 + refused_once] == ["Waiting for approval"] * (1 + refused_once)


@pytest.mark.parametrize("entry", [{}, {"format": "slack", "template": "{{ extra.prompt }}"}])
def test_a_program_or_a_template_gets_every_prompt_that_timed_out(phone, entry):
    phone.configure({"unanswered_after": "45s", "rate_limit": "50/s"} | entry)
    phone.ignore(10)
    phone.wait(1)

    bodies = [request.json for request in phone.receiver.requests]
    assert sorted(body.get("text") or body["extra"]["prompt"] for body in bodies) == [
        f"old {n}" for n in range(10)
    ]
