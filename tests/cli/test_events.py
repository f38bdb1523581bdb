"""`webhookd events`."""

from webhookd.agents.hermes import catalog
from webhookd.event import to_event


def test_every_known_event_is_listed_with_an_example_that_can_be_emitted(cli):
    listed = cli.json("events")

    assert {event["name"] for event in listed} == catalog.KNOWN_EVENTS | {"command:*"}
    assert all(to_event(event["example"], via="emit").name == event["name"] for event in listed)
    assert all(f"{event['name']}  " in cli("events").stdout for event in listed[:3])


def test_one_event_is_shown_with_when_it_fires_its_keys_and_an_example(cli):
    shown = cli("events", "summary:turn").stdout

    assert shown.startswith("summary:turn: A turn ends")
    assert "extra.outcome, " in shown and '"outcome": "completed"' in shown
    assert "Only `hermes gateway`" in cli("events", "command:model").stdout


def test_a_wildcard_narrows_the_list_and_a_slip_gets_the_name_that_was_meant(cli):
    alerts = [event["name"] for event in cli.json("events", "alert:*")]
    assert alerts == [
        "alert:stalled",
        "alert:looping",
        "alert:budget",
        "alert:job_failed",
        "alert:job_missed",
    ]
    assert "did you mean on_session_end?" in cli("events", "session_end", exits=2).stderr
