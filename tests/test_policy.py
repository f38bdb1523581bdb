from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhookd import policy
from webhookd.config import Endpoint, Retry
from webhookd.config.model import QuietHours
from webhookd.outcome import Outcome, Result
from webhookd.policy import GiveUp, Health, Moment, Trouble

ENDPOINT = Endpoint("ci")
NOW = Moment(1000.0, 50.0)
# In 2026 its clocks go from 02:00 to 03:00 on 29 March, and from 03:00 back to 02:00 on 25 October.
BERLIN = ZoneInfo("Europe/Berlin")


@given(tries=st.integers(1, 10**6), chance=st.floats(0, 1))
def test_backoff_doubles_up_to_its_cap_with_a_quarter_of_jitter(tries, chance):
    plain = min(2 ** min(tries - 1, 20), 3600)
    assert 0.75 * plain <= policy.backoff(1, 3600, tries, chance) <= plain


def test_probes_do_not_stretch_a_deliverys_backoff_beyond_the_outage():
    """An edit or Enable closes the breaker. A failure just then must not cost half an hour."""

    def gap(trouble, moment):
        step = policy.next_step(ENDPOINT, Outcome(Result.DOWN), trouble, moment, down=False, chance=0)
        return step.due_at - moment.now

    eleven_tries = Trouble(11, failed_at=1080.0, failing_awake=0.0)
    assert gap(eleven_tries, Moment(now=1130.0, awake=130.0)) < 300
    # Tries that each waited their turn go on doubling, also if no worker ran in between.
    assert gap(eleven_tries, Moment(now=1080.0 + 1024, awake=2047.0)) == 2048
    assert gap(eleven_tries, Moment(now=1080.0 + 1024, awake=10.0)) == 2048


def test_giving_up_goes_by_the_time_that_a_worker_ran():
    endpoint, trouble = Endpoint("ci", retry=Retry(give_up_after=100)), Trouble(1, 0.0, failing_awake=0.0)

    def step(moment):
        return policy.next_step(endpoint, Outcome(Result.DOWN), trouble, moment, down=False, chance=0)

    assert not isinstance(step(Moment(now=1e6, awake=99)), GiveUp)
    assert isinstance(step(Moment(now=100, awake=100)), GiveUp)


@pytest.mark.parametrize(
    ("result", "deliveries", "opens"),
    [
        (Result.DOWN, [1] * 4, False),
        (Result.DOWN, [1] * 5, True),
        (Result.ERROR, [1, 2, 3, 4] * 5, False),
        (Result.ERROR, [1, 2, 3, 4, 5], True),
    ],
)
def test_five_failures_open_the_breaker_unless_a_few_deliveries_explain_them(result, deliveries, opens):
    health = Health()
    for delivery in deliveries:
        health = policy.after_failure(ENDPOINT, health, result, delivery, NOW, probe=False)
    assert health.down == opens


def test_probes_back_off_to_30_seconds_apart():
    health, gaps = Health(failures=4), []
    for _ in range(7):
        health = policy.after_failure(ENDPOINT, health, Result.DOWN, 1, NOW, probe=True)
        gaps.append(health.probe_at - NOW.now)
    assert gaps == [1, 2, 4, 8, 16, 30, 30]


def test_attempts_are_spaced_five_percent_under_the_rate_limit():
    assert 1 / policy.spacing(Endpoint("ci", rate_limit=100)) == pytest.approx(95)


def seconds(text):
    return text and datetime.fromisoformat(f"2026-{text}").timestamp()


@pytest.mark.parametrize(
    ("at", "after", "expected"),
    [
        ("09:00", "01-10 08:59+01", "01-10 09:00+01"),
        ("09:00", "01-10 09:00+01", "01-11 09:00+01"),
        ("00:00", "01-31 23:59+01", "02-01 00:00+01"),
        ("00:15", "01-10 00:30+01", "01-11 00:15+01"),  # It is still the day before in UTC.
        ("09:00", "03-28 09:00+01", "03-29 09:00+02"),  # 23 hours
        ("09:00", "10-24 09:00+02", "10-25 09:00+01"),  # 25 hours
        ("02:30", "03-29 01:00+01", "03-29 03:30+02"),  # A time that is skipped comes an hour later.
        ("02:30", "10-25 01:00+02", "10-25 02:30+02"),  # A time that comes twice counts once.
        ("02:30", "10-25 02:30+02", "10-26 02:30+01"),
    ],
)
def test_the_next_time_of_day_is_by_the_clocks_of_its_zone(at, after, expected):
    assert policy.next_time_of_day(time.fromisoformat(at), BERLIN, seconds(after)) == seconds(expected)


@pytest.mark.parametrize(
    ("hours", "now", "until"),
    [
        ("22:00 07:00", "01-10 21:59+01", None),
        ("22:00 07:00", "01-10 22:00+01", "01-11 07:00+01"),
        ("22:00 07:00", "01-11 00:00+01", "01-11 07:00+01"),
        ("22:00 07:00", "01-11 07:00+01", None),
        ("00:00 06:00", "01-10 23:59+01", None),
        ("18:00 00:00", "01-10 23:59+01", "01-11 00:00+01"),
        ("12:00 14:00", "01-10 13:00+01", "01-10 14:00+01"),
        ("12:00 14:00", "01-10 23:00+01", None),
        ("22:00 07:00", "03-28 23:00+01", "03-29 07:00+02"),
        ("22:00 07:00", "10-24 23:00+02", "10-25 07:00+01"),
        ("22:00 07:00", "10-25 02:30+01", "10-25 07:00+01"),
        ("22:00 02:30", "03-29 01:59+01", "03-29 03:30+02"),
        ("22:00 02:30", "10-25 02:15+01", None),  # They ended when it was 02:30 for the first time.
        ("02:30 07:00", "10-25 02:15+01", "10-25 07:00+01"),
        # Their start is skipped, and so comes after their end.
        ("02:30 03:15", "03-28 12:00+01", None),
        ("02:30 03:15", "03-29 03:20+02", None),
    ],
)
def test_quiet_hours_span_midnight_and_changes_of_the_clocks(hours, now, until):
    quiet_hours = QuietHours(*map(time.fromisoformat, hours.split()), BERLIN)

    assert policy.quiet_until(Endpoint("ci", quiet_hours=quiet_hours), seconds(now)) == seconds(until)


@given(
    now=st.integers(0, 2**31),
    minute=st.integers(0, 24 * 60 - 1),
    zone=st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati"]),
)
def test_any_time_of_day_comes_within_25_hours(now, minute, zone):
    assert 0 < policy.next_time_of_day(time(*divmod(minute, 60)), ZoneInfo(zone), now) - now <= 25 * 3600
