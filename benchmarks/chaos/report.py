"""The outcome of a chaos run, in words and tables."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

from benchmarks.chaos.check import BREACHES, Findings
from benchmarks.chaos.crowd import CROWD
from benchmarks.chaos.events import SUMMARIES, TENANTS
from benchmarks.chaos.facts import Fault
from benchmarks.chaos.run import Outcome
from tests.support.project import Project

_EXAMPLES = 2
_LONGEST_STORY = 40  # lines


def breaches(outcome: Outcome) -> Counter[str]:
    """How many deliveries broke each promise that was broken."""
    return Counter(
        name for each in outcome.findings.values() for name in BREACHES for _ in each.breaches[name]
    )


def has_held(outcome: Outcome) -> bool:
    return not (outcome.troubles or breaches(outcome))


def effects(outcome: Outcome) -> dict[str, list[int]]:
    """For each kind of fault, how much harm each of its strikes did."""
    repeats = sum((each.explained for each in outcome.findings.values()), Counter())
    found = defaultdict(list)
    for fault in outcome.faults:
        found[fault.kind].append(repeats[fault] if fault.effects is None else fault.effects)
    return dict(sorted(found.items()))


def tables(outcome: Outcome) -> str:
    findings, broken = outcome.findings, breaches(outcome)
    repeats = sum((each.explained for each in findings.values()), Counter())
    after_faults = sum(count for cause, count in repeats.items() if isinstance(cause, Fault))
    counts = {
        "Events": outcome.events,
        "Tenants": outcome.tenants,
        "Deliveries": sum(each.expected for each in findings.values()),
        "Deliveries to tenants": sum(findings[tenant].expected for tenant in (*TENANTS, CROWD)),
        "Turn summaries": findings[SUMMARIES].expected,
        "Faults": len(outcome.faults),
        **{name.capitalize(): broken[name] for name in BREACHES},
        "Cancelled": outcome.cancelled,
        "Logged as delivered, but not taken": outcome.never_taken,
        "Tried out of turn as a probe": sum(len(each.probes) for each in findings.values()),
        "Sent again after a fault": after_faults,
        "Sent again after an answer that came too late": repeats.total() - after_faults,
    }
    lines = ["| Count | Result |", "| --- | --- |", *(f"| {name} | {n:,} |" for name, n in counts.items())]
    lines += ["", "| Fault | Struck | Had an effect | Effect |", "| --- | --- | --- | --- |"]
    words = {fault.kind: fault.effect for fault in outcome.faults}
    for kind, harm in effects(outcome).items():
        effective = len(harm) - harm.count(0)
        lines.append(
            f"| {kind[0].upper()}{kind[1:]} | {len(harm)} | {effective} | {sum(harm):,} {words[kind]} |"
        )
    return "\n".join(lines)


def report(outcome: Outcome, project: Project) -> Iterator[str]:
    yield f"\n{tables(outcome)}\n"
    yield from (f"The emitter was refused {count} times: {why}" for why, count in outcome.refusals.items())
    for breach in breaches(outcome):
        examples = [(each, event) for each in outcome.findings.values() for event in each.breaches[breach]]
        for findings, event in examples[:_EXAMPLES]:
            yield f"Event {event}, {breach}:"
            yield textwrap.indent("\n".join(_retell(findings, breach, event, project)), "    ")
    yield from outcome.troubles
    yield "The promises held." if has_held(outcome) else "A PROMISE WAS BROKEN."


def _retell(findings: Findings, breach: str, event: int, project: Project) -> Iterator[str]:
    """One event as the receiver saw it, and then as webhookd logged it."""
    story = findings.story(breach, event)
    if len(story) > _LONGEST_STORY:
        story[_LONGEST_STORY // 4 : -3 * _LONGEST_STORY // 4] = ["..."]
    yield from story
    for delivery in {each.delivery_id for each in findings.arrivals if each.event == event}:
        yield project.run("show", delivery, exits=None).stdout
