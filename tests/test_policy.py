import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhookd import policy
from webhookd.config import Endpoint, Retry
from webhookd.outcome import Outcome, Result
from webhookd.policy import GiveUp, Health, Moment, Trouble

ENDPOINT = Endpoint("ci")
NOW = Moment(1000.0, 50.0)


@given(tries=st.integers(1, 10**6), chance=st.floats(0, 1))
def test_backoff_doubles_up_to_its_cap_with_a_quarter_of_jitter(tries, chance):
    plain = min(2 ** min(tries - 1, 20), 3600)
    assert 0.75 * plain <= policy.backoff(1, 3600, tries, chance) <= plain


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
