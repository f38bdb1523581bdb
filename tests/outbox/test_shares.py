"""How senders and room in the outbox are shared out. Both are decided by pure functions."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from webhookd.outbox.capacity import Backlog, judge
from webhookd.outbox.endpoints import ANSWERING, FAILING, STANDINGS, UNTRIED
from webhookd.outbox.queue.sender_shares import Ask, Holding, Room, share

ASKS = st.lists(st.tuples(st.sampled_from([None, "a", "b"]), st.sampled_from(STANDINGS), st.integers(1, 40)))


def asks_of(*each, prefix="e"):
    return [Ask(f"{prefix}{n}", *ask) for n, ask in enumerate(each)]


def holding(asks, granted):
    return {
        ask.name: Holding(ask.tenant, ask.standing, granted[ask.name]) for ask in asks if ask.name in granted
    }


@given(senders=st.integers(1, 64), first=ASKS, second=ASKS)
def test_no_cap_is_passed_and_nobody_waits_while_there_is_room(senders, first, second):
    earlier, later = asks_of(*first), asks_of(*second, prefix="later")
    had = share(Room(senders), earlier)
    got = share(Room(senders, holding(earlier, had)), earlier + later)
    used = Counter()
    for ask in earlier + later:
        count = max(had.get(ask.name, 0), got.get(ask.name, 0))  # A sender ends only with its request.
        assert count <= ask.most
        for cap in ("all", ask.tenant, "may hang" if ask.standing else None, ask.standing == FAILING or None):
            used[cap] += count

    quarter = max(senders // 4, 1)
    caps = {"all": senders, "may hang": senders - senders // 8, True: senders - senders // 2}
    assert [cap for cap, size in (caps | {"a": quarter, "b": quarter}).items() if used[cap] > size] == []
    for ask in later:
        if (ask.tenant, ask.standing) == (None, ANSWERING) and ask.name not in got:
            assert used["all"] == senders


def test_the_longest_due_get_the_senders_when_there_are_too_few():
    assert share(Room(3), asks_of(*[(None, ANSWERING, 8)] * 5)) == {"e0": 1, "e1": 1, "e2": 1}


def test_what_one_endpoint_does_not_want_goes_to_the_others():
    asks = asks_of((None, ANSWERING, 100), (None, ANSWERING, 2), (None, ANSWERING, 100))
    assert share(Room(32, alone=True), asks) == {"e0": 15, "e1": 2, "e2": 15}


def test_one_that_has_every_sender_gets_no_more_work_while_another_waits():
    asks = asks_of((None, UNTRIED, 8), (None, ANSWERING, 8))
    assert share(Room(8, {"e1": Holding(senders=8)}), asks) == {}


def test_however_many_tenants_fill_up_one_that_is_well_goes_on_collecting():
    size, sizes = 1_000_000, Counter({"well": 2000})
    for _ in range(2000):
        backlogs = [Backlog(name, name, each, stalled=name != "well") for name, each in sizes.items()]
        stopped = judge(backlogs, sizes.total(), size).stopped
        assert "well" not in stopped
        sizes.update({name: 100 for name in map(str, range(50)) if name not in stopped})

    assert len(stopped) == 50
    assert 0.55 * size < sizes.total() <= 0.6 * size + 50 * 100
