"""Storing the rules' states, and running the rules beside other transactions."""

import shutil
import threading
from pathlib import Path

import pytest
from sqlalchemy import create_engine, event

from tests.stored.story import KEY, MADE_AT, SETTINGS, endpoints
from tests.support.rig import Rig
from webhookd import Outbox, jsontext
from webhookd.agents.sessions import SessionRule
from webhookd.event import to_event
from webhookd.outbox import capacity, memos
from webhookd.outbox.queue.claim import look_ahead

URL = "http://127.0.0.1:9/"
SUMMARIES = {"url": URL, "events": ["summary:turn"]}


def turn(session="s", number=1, tools=1):
    """Each event's name and extra."""
    common = {"turn_id": f"{session}-{number}"}
    calls = [("post_tool_call", {"tool_call_id": f"call-{n}", "result": f"{n}"}) for n in range(tools)]
    ending = [("post_llm_call", {"assistant_response": "Done"}), ("on_session_end", {"completed": True})]
    steps = [("pre_llm_call", {"user_message": "Tidy up"}), *calls, *ending]
    return [(name, common | extra) for name, extra in steps]


def accept(rig, steps, session="s"):
    events = [{"hook_event_name": n, "session_id": session, "tool_name": "ls", "extra": e} for n, e in steps]
    return rig.accept(events)


def fire(rig, **options):
    def write(connection):
        moment = rig.instance.database.moment(connection)
        rig.instance.intake.act_on_deadlines(connection, moment, until=moment.now, **options)

    rig.instance.database.write(write)


def summaries(rig):
    found = rig.deliveries(event="summary:turn")
    return [jsontext.loads(rig.show(each.id).payload)["extra"] for each in found]


def stored_states(rig):
    query = "SELECT state FROM webhookd_rule_states"
    return rig.instance.database.read(lambda connection: connection.exec_driver_sql(query).scalars().all())


@pytest.mark.parametrize("together", [True, False])
def test_a_turn_gives_one_summary_though_its_events_are_repeated(each_rig, together):
    each_rig.configure(SUMMARIES)
    for steps in [turn() * 2] if together else [[step] for step in turn() * 2]:
        receipts = accept(each_rig, steps)
    each_rig.advance(3 * 86400)
    fire(each_rig)

    assert [(each["outcome"], each["tools"]) for each in summaries(each_rig)] == [("completed", {"ls": 1})]
    assert (each_rig.skipped(), receipts[0].skipped) == ([], ())


def test_a_summary_takes_its_place_between_the_turns(rig):
    rig.configure({"url": URL, "events": ["pre_llm_call", "on_session_end", "summary:turn"]})
    accept(rig, turn(number=1) + turn(number=2))

    assert [each.event for each in rig.deliveries()] == ["pre_llm_call", "on_session_end", "summary:turn"] * 2


def test_with_no_subscriber_nothing_is_kept_and_internal_events_go_nowhere(rig):
    rig.configure({"url": URL, "events": ["p*_llm_call", "post_tool_call", "on_session_end", "rules:*"]})
    accept(rig, [*turn(), ("rules:process_gone", {})])

    assert [each.event for each in rig.deliveries()] == [name for name, _ in turn()]
    assert (stored_states(rig), rig.skipped()) == ([], [])


def test_a_deadline_fires_once_its_time_has_come(each_rig):
    each_rig.configure({"url": URL, "events": ["alert:stalled"]})
    accept(each_rig, turn()[:1])
    counts = []
    for seconds in (500, 200, 200):
        each_rig.advance(seconds)
        fire(each_rig)
        counts.append(len(each_rig.deliveries()))

    assert counts == [0, 1, 1]


def test_a_flush_does_not_wait_out_the_quiet_after_a_model_error(each_rig):
    rig = each_rig
    rig.configure(SUMMARIES)
    accept(rig, [turn()[0], ("api_request_error", {"turn_id": "s-1", "retryable": False, "error": "no"})])
    fire(rig)
    assert summaries(rig) == []

    fire(rig, flushing=True)
    assert [each["outcome"] for each in summaries(rig)] == ["failed"]


def test_a_state_is_redacted_and_encrypted(rig):
    rig.project.dotenv(KEY="k" * 40)
    rig.configure(SUMMARIES, encryption_key_env="KEY")
    accept(rig, [("pre_llm_call", {"turn_id": "t", "user_message": "push with ghp_" + "aB3dE" * 8})])
    [state] = stored_states(rig)

    assert b"push" not in state
    assert b"push with [redacted]" in rig.instance.intake.cipher.open(state)


def test_past_the_limit_the_oldest_turn_is_ended(each_rig, monkeypatch):
    monkeypatch.setattr("webhookd.intake.rules.MAX_STATES", 3)
    each_rig.configure(SUMMARIES)
    for session in "abcde":
        accept(each_rig, turn(session)[:1], session)

    assert len(stored_states(each_rig)) == 3
    assert [(each["turn_id"], each["outcome"]) for each in summaries(each_rig)] == [
        ("a-1", "abandoned"),
        ("b-1", "abandoned"),
    ]


def test_a_rule_that_fails_stops_no_event(rig, monkeypatch, caplog):
    monkeypatch.setattr(SessionRule, "on_event", lambda *_: 1 / 0)
    rig.configure({"url": URL, "events": ["*", "summary:turn"]})
    accept(rig, turn())

    assert len(rig.deliveries()) == len(turn())
    assert "rule failed" in caplog.text


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_concurrent_transactions_lose_no_step(each_rig):
    each_rig.configure(SUMMARIES)
    start, *calls, answer, end = turn(tools=24)
    accept(each_rig, [start])
    threads = [threading.Thread(target=accept, args=(each_rig, [call])) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    accept(each_rig, [answer, end])

    assert [each["tools"] for each in summaries(each_rig)] == [{"ls": 24}]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_transaction_that_runs_rules_holds_up_neither_replaying_nor_pruning(each_rig):
    each_rig.configure({"url": URL, "events": ["ping", "summary:turn"]}, retention={"failed": "1s"})
    instance = each_rig.instance
    each_rig.emit(2)
    each_rig.cancel()
    each_rig.advance(60)
    first = each_rig.deliveries()[0].id
    begin = to_event({"hook_event_name": "pre_llm_call", "session_id": "s"}, via="api")

    with instance.database.engine.begin() as connection:
        instance.intake.accept(connection, [begin], instance.database.moment(connection))
        assert each_rig.replay(ids=(first,)) == [first]
        assert each_rig.prune() == 1


def test_events_in_a_callers_transaction_count_only_if_it_commits(each_rig, database_url):
    each_rig.configure(SUMMARIES)
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with Outbox.from_config(each_rig.project.config_path) as outbox, engine.connect() as connection:
        for number, finish in enumerate((connection.rollback, connection.commit)):
            for name, extra in turn(number=number):
                outbox.emit(name, extra, session_id="s", connection=connection)
            finish()
    engine.dispose()
    read = each_rig.instance.database.read
    assert read(lambda c: look_ahead(c, each_rig.clock, (), (), ()).deadline) <= each_rig.clock.now() + 1
    fire(each_rig)

    assert [(each["turn_id"], each["prompt"]) for each in summaries(each_rig)] == [("s-1", "Tidy up")]
    size = read(lambda c: c.exec_driver_sql("SELECT sum(size) FROM webhookd_events").scalar())
    assert read(capacity.used) == size + capacity.ROW_BYTES


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_callers_open_transaction_delays_no_rule_and_analyzes_nothing(each_rig, database_url):
    each_rig.configure({"url": URL, "events": ["*", "summary:turn"]})
    each_rig.emit(platform="webhook")
    engine, statements = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:")), []
    event.listen(engine, "before_cursor_execute", lambda _c, _k, sql, *_: statements.append(sql))
    with Outbox.from_config(each_rig.project.config_path) as outbox, engine.begin() as connection:
        for name, extra in turn(number=0, tools=70):
            outbox.emit(name, extra, session_id="s", connection=connection)
        accept(each_rig, turn())
        assert len(summaries(each_rig)) == 1
    engine.dispose()

    assert [sql for sql in statements if "ANALYZE" in sql or "reltuples" in sql] == []


@pytest.fixture
def first_release(project):
    """A SQLite outbox as 1.0.0 left it, with an alert waiting and a woken session."""
    path = project.path / "old.db"
    shutil.copy(Path(__file__).parents[1] / "stored" / "1.0.0" / "outbox.db", path)
    engine = create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        memo = (memos.key("woken", "old"), "", MADE_AT + 86400)
        connection.exec_driver_sql("INSERT INTO webhookd_memos VALUES (?, ?, ?)", memo)
    engine.dispose()
    project.dotenv(KEY=KEY)
    with Rig(project, database=f"sqlite:///{path}", encryption_key_env="KEY", **SETTINGS) as rig:
        rig.clock.advance(MADE_AT + 60 - rig.clock.now())
        rig.configure(*endpoints(URL), {"name": "hermes", "url": URL, "format": "wake", "secret": "s" * 20})
        yield rig


def test_an_alert_stored_by_the_first_release_is_cancelled_by_its_answer(first_release):
    first_release.emit(name="on_human_input_resolved", request_id="r", outcome="once")
    assert first_release.states(endpoint="phone") == ["cancelled"]


def test_its_woken_sessions_are_still_guarded_and_then_forgotten(first_release):
    assert "loop guard" in first_release.emit(session="old")[0].skipped[0].reason

    first_release.advance(86400)
    fire(first_release)
    assert "hermes" in first_release.emit(session="old")[0].deliveries


def test_an_applications_own_event_may_begin_like_one_that_only_rules_read(rig, receiver):
    rig.configure({"url": receiver.url})
    receipts = [*rig.emit(name="rules:updated"), *rig.emit(name="rules:process_gone")]
    assert [list(receipt.deliveries) for receipt in receipts] == [["ci"], []]
