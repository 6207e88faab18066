"""The look back over a card's runs, and what its next version could say. It needs no model."""

import json
from collections import Counter
from pathlib import Path

from msgspec import Struct

from loopwarden.cards.approvals import Approvals
from loopwarden.cards.card import Card
from loopwarden.cards.reading import CardFile
from loopwarden.cards.state import CardState, Counters, RunEntry
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.driver.summary import table
from loopwarden.engine.inbox import gate_in
from loopwarden.evidence.quoting import duration
from loopwarden.evidence.text import one_line, plural

_SHOWN = 10
_LINES = {
    "tamper": "If a test looks wrong, say so and stop. Do not change it.",
    "degradation": "Before you edit, read what else uses that code. What passes must keep passing.",
    "same-failure": "Find the cause before you edit, and say how your change differs from the last one.",
    "oscillation": "Two checks pull against each other here. Find the one change that meets both.",
    "verify:diff-size": "Make the smallest change that does the job, and tidy nothing else.",
    "verify:forbidden": "If the work seems to need a forbidden path, say so and stop.",
}


class Sooner(Struct, frozen=True):
    run: str
    best: int
    wasted: int
    """Iterations after the best one, beyond the one that it takes to see a stall."""


class Proposal(Struct, frozen=True):
    key: str
    value: str | int | list[str]
    why: str


class CardReview(Struct, frozen=True, kw_only=True):
    card: str
    runs: int
    done: int
    cost: Counters
    blocked: dict[str, str]
    failures: dict[str, int]
    """Those that came more than once, and after how many iterations."""
    gates: dict[str, int]
    sooner: list[Sooner]
    proposals: list[Proposal]


def look_back(state: CardState, card: Card | None) -> CardReview:
    """A run that had no card gets proposals all the same, for the card that it could become."""
    failures = Counter(each for entry in state.runs for failing in entry.failing for each in failing)
    gates = Counter(str(gate_in(entry.summary)) for entry in state.runs if entry.rule == "gate")
    sooner = [
        Sooner(entry.run, entry.best, wasted)
        for entry in state.runs
        if entry.verdict in ("stop", "escalate") and (wasted := entry.spent.iterations - entry.best - 1) > 0
        if entry.item is None  # an item's retry is its due
    ]
    proposals = [*_prompt_lines(state, failures, card), *_checks(failures, card), *_gates(gates, card)]
    if sooner and (card is None or card.stop.on_stall != "escalate"):
        why = f"{plural(sum(each.wasted for each in sooner), 'iteration')} brought nothing after a stall"
        proposals.append(Proposal("stop.on_stall", "escalate", why))
    if proposals and card:
        proposals.insert(0, Proposal("version", card.version + 1, "it needs a new approval"))
    return CardReview(
        card=state.card,
        runs=state.earlier_runs + len({entry.run for entry in state.runs}),
        done=len(state.having("done")),
        cost=state.counters,
        blocked={
            item.id: one_line(item.evidence.partition("\n")[0] or "".join(item.notes[-1:]), 200)
            for item in state.having("blocked")
        },
        failures={name: count for name, count in failures.most_common(_SHOWN) if count > 1},
        gates=dict(gates),
        sooner=sooner,
        proposals=proposals,
    )


def review_report(review: CardReview) -> str:
    cost = review.cost
    spent = [plural(review.runs, "run"), plural(cost.iterations, "iteration"), duration(cost.seconds)]
    spent += [f"{cost.tokens} tokens"] * bool(cost.tokens) + [f"a cost of {cost.cost:.2f}"] * bool(cost.cost)
    rows = [("Review of", review.card), ("Cost", ", ".join(spent))]
    rows += [("Done", plural(review.done, "item"))] * bool(review.done)
    rows += [("Blocked", f"{item}\n| {why}") for item, why in review.blocked.items()]
    rows += [("Recurs", f"{name}, after {count} iterations") for name, count in review.failures.items()]
    rows += [("Gate", f"{gate}, met {plural(count, 'time')}") for gate, count in review.gates.items()]
    rows += [
        (
            "Sooner",
            f"{each.run} could have escalated after iteration {each.best + 1}, and ran {each.wasted} more",
        )
        for each in review.sooner
    ]
    lines = [f"  {each.key} = {json.dumps(each.value)}\n      # {each.why}" for each in review.proposals]
    advice = "\n".join(["For the card's next version:", *lines]) if lines else "Nothing calls for a change."
    return f"{table(rows)}\n\n{advice}"


def _prompt_lines(state: CardState, failures: Counter[str], card: Card | None) -> list[Proposal]:
    prompt = card.iteration.prompt.strip() if card else ""
    causes = Counter(rule for entry in state.runs for rule in entry.rules) + failures
    lines = {
        line: f"`{cause}` came {plural(causes[cause], 'time')}"
        for cause, line in _LINES.items()
        if causes[cause]
    }
    lines |= {item.hint: "a person's hint got an item done" for item in state.having("done") if item.hint}
    lines = {line: why for line, why in lines.items() if line not in prompt}
    if not lines:
        return []
    return [Proposal("iteration.prompt", "\n".join([prompt, *lines]).strip(), "; ".join(lines.values()))]


def _checks(failures: Counter[str], card: Card | None) -> list[Proposal]:
    if card is None:
        return []
    late = [command for command in card.verification.commands if failures[f"verify:{command}"] > 1]
    key = "iteration.check" if card.iteration.check else "exit.check"
    if not (late and card.value(key)):
        return []
    why = "it keeps failing only once the check has passed, so the agent hears of it late"
    return [Proposal(key, " && ".join([str(card.value(key)), *late]), why)]


def _gates(gates: Counter[str], card: Card | None) -> list[Proposal]:
    allowed = list(card.gates.allow) if card else []
    if not (recurring := [gate for gate, count in gates.items() if count > 1 and gate not in allowed]):
        return []
    return [
        Proposal("gates.allow", [*allowed, *recurring], "it keeps halting the work; allow it if that is safe")
    ]


def state_of_run(record: RunRecord, summary: str, spent: Counters) -> CardState:
    """A run with no card, as the state of a card that has made only that one."""
    points = record.checkpoints
    spent.iterations, spent.seconds = max(0, len(points) - 1), sum(each.seconds for each in points)
    entry = RunEntry(
        run=record.id,
        verdict=record.verdict or "interrupted",
        rule=points[-1].rule if points else None,
        summary=summary,
        spent=spent,
        best=record.best,
        rules=[each.rule for each in points if each.rule],
        failing=[each.verified.failing for each in points[1:]],
    )
    return CardState(card=record.id, counters=spent, runs=[entry])


def latest_card(approvals: Approvals, runs: Runs, folder: Path) -> CardFile | None:
    """The card of this repository that ran last, unless a run with no card came after it."""
    ran = [file for file in approvals.within(folder) if file.state_file.exists()]
    file = max(ran, key=lambda each: each.state_file.stat().st_mtime, default=None)
    started = max((record.started for record in runs.within(folder)), default=0.0)
    return file if file and file.state_file.stat().st_mtime >= started else None
