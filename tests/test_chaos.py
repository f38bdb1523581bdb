"""A small `make chaos`, and runs that must fail because a safeguard is taken out of webhookd."""

import sys

import pytest

from benchmarks.chaos.crowd import CROWD
from benchmarks.chaos.facts import DATABASE_CRASH, FREEZE, HANGING, KILL, REFUSING
from benchmarks.chaos.faults import DEPLOY, DISABLED, FAILOVER, FORKS, LOST_REPLIES, MIGRATION
from benchmarks.chaos.report import breaches, effects, has_held, report
from benchmarks.chaos.run import Plan, chaos

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="each worker needs a loopback address of its own"),
]


@pytest.mark.parametrize(
    ("database", "kinds"),
    [
        ("sqlite", (FREEZE, "database locked", "clock stepped back", "receiver down")),
        ("postgres", (DATABASE_CRASH, LOST_REPLIES, "outage of 500s", "outage of timeouts")),
        ("postgres", (FAILOVER, FORKS, DEPLOY, MIGRATION, DISABLED)),
    ],
    ids=["sqlite", "postgres", "deployed"],
)
def test_faults_lose_nothing_and_reorder_only_probes(project, request, database, kinds):
    server = request.getfixturevalue("own_postgres") if database == "postgres" else None
    outcome = chaos(Plan(events=3000, kills=3, tenants=200, kinds=kinds), project, server)

    assert has_held(outcome), "\n".join(report(outcome, project))
    harm = effects(outcome)
    assert all(any(name.startswith(kind) for name in harm) for kind in kinds), harm
    # Each of these lasts until it has had an effect.
    assert all(harm[kind][0] for kind in kinds if kind not in (FREEZE, "receiver down")), harm
    assert len(harm[KILL]) >= 3
    assert min(harm[HANGING] + harm[REFUSING]) >= 10
    assert outcome.findings[CROWD].expected == 800
    assert any(each.explained for each in outcome.findings.values())
    assert any(len(each.members) > 1 for each in outcome.findings["batched"].arrivals)


def test_the_run_fails_if_a_tenant_gets_the_events_of_another(project):
    outcome = chaos(Plan(events=1000, kills=0, tenants=0, kinds=(), without="tenants-filter"), project)

    theirs = outcome.findings["bolt"].expected + outcome.findings["Bolt"].expected
    assert breaches(outcome) == {"not meant for that endpoint": theirs}


def test_the_run_fails_if_a_write_is_repeated_after_its_commit(project, own_postgres):
    plan = Plan(events=1000, kills=0, tenants=0, kinds=(LOST_REPLIES,), without="commit-memo")

    # The ids are unique, so nothing is stored twice. But the emitter is told that stored events failed.
    assert "duplicate key" in "\n".join(chaos(plan, project, own_postgres).troubles)
