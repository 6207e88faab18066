"""What the commands show of a card: its plan, its status, how a start ended, and the review of its runs."""

import contextlib
import json
import shlex
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from loopwarden.cards.card import Card
from loopwarden.cards.card_run import CardResult
from loopwarden.cards.files import Approvals, CardFile, read_card, read_card_text
from loopwarden.cards.plans import paragraphs
from loopwarden.cards.state import CardState, Counters, RunEntry
from loopwarden.client import Client
from loopwarden.driver.records import RunRecord, Runs, jsonable
from loopwarden.driver.summary import final_report, quoted, table
from loopwarden.engine.inbox import InboxItem
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import duration
from loopwarden.evidence.text import one_line, plural
from loopwarden.workspace.git import fields, try_git
from loopwarden.workspace.places import Places

_FAILURES_SHOWN = 10
_PROMPT_LINES = {
    "tamper": "If a test looks wrong, say so and stop. Do not change it.",
    "degradation": "Before you edit, read what else uses that code. What passes must keep passing.",
    "same-failure": "Find the cause before you edit, and say how your change differs from the last one.",
    "oscillation": "Two checks pull against each other here. Find the one change that meets both.",
    "verify:diff-size": "Make the smallest change that does the job, and tidy nothing else.",
    "verify:forbidden": "If the work seems to need a forbidden path, say so and stop.",
}
"""The line that a review proposes for the prompt, by the rule or failure that calls for it."""


def card_report(file: CardFile, warnings: tuple[str, ...]) -> str:
    """Shows every command that an approval would let run."""
    card = file.card
    agents = dict.fromkeys([card.iteration.agent, *(stage.agent for stage in card.stages if stage.agent)])
    rows = [
        ("Card", f"{card.name}, version {card.version} ({card.archetype})"),
        ("Goal", card.goal.strip()),
        ("Trigger", card.trigger.describe()),
        ("Where", f"{card.isolation.mode}, {file.folder}"),
        *(("Agent", shlex.join(agent)) for agent in agents),
        *(("Runs", f"{command.strip()}  ({key})") for key, command in card.commands()),
        ("Limits", ", ".join([plural(card.stop.max, "iteration"), *card.budget.amounts()])),
        ("Allowed", ", ".join(card.gates.allow) or "no gate"),
        ("State", str(file.state_file)),
        *(("Warning", warning) for warning in warnings),
    ]
    return table(rows)


def ending_report(file: CardFile, state: CardState, ending: CardResult) -> str:
    """The text that follows the verdict at the end of ``run CARD``."""
    rows = [("Finding", each.text) for each in state.findings[-20:] if each.confirmed]
    rows += [("Blocked", item.id) for item in state.having("blocked")[:20]]
    rows += [("Inbox", f"loopwarden inbox show {asked.id}  ({asked.kind})") for asked in _waiting(state)]
    if state.branch and file.card.has_list:
        rows += [("Branch", state.branch), ("See", f"loopwarden diff {state.branch}")]
    rows += [("State", str(file.state_file)), ("Look back", f"loopwarden review {file.card.name}")]
    report = final_report(ending.result, of_a_card=True) if ending.result else ending.summary
    return paragraphs(report, quoted(ending.output), table(rows))


def ending_json(file: CardFile, state: CardState, ending: CardResult) -> dict[str, Any]:
    shown = {key: getattr(state, key) for key in ("card", "branch", "items", "findings", "counters")}
    inbox = [asked.id for asked in _waiting(state)]
    return {**jsonable(ending), **jsonable(shown), "inbox": inbox, "state_file": str(file.state_file)}


def _waiting(state: CardState) -> list[InboxItem]:
    return [each.asked for each in (*state.questions, *state.set_aside) if not each.asked.answer]


class CardStatus(Struct, kw_only=True):
    name: str
    path: Path
    approval: Literal["approved", "unapproved", "changed"]
    status: str
    summary: str = ""
    archetype: str | None = None
    trigger: str | None = None
    state_file: Path | None = None


def card_statuses(approvals: Approvals, folder: Path) -> list[CardStatus]:
    """The status of every approved card, and of the other cards in the folder's repository."""
    root, paths = Places().locate(folder).root, [each.path for each in approvals.all()]
    names = try_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.toml") or ""
    for path in (root / name for name in fields(names)):
        with contextlib.suppress(BadInput):
            if any(line.lstrip().startswith("archetype") for line in read_card_text(path).splitlines()):
                paths.append(path.resolve())
    return [_status(approvals, path) for path in dict.fromkeys(paths)]


def _status(approvals: Approvals, path: Path) -> CardStatus:
    approval = approvals.of(path)
    name = approval.name if approval else path.stem
    found = CardStatus(
        name=name, path=path, approval="changed" if approval else "unapproved", status="broken"
    )
    try:
        file = read_card(path)
        if approval and approval.text == file.text:
            found.approval = "approved"
        card, state = file.card, file.load_state()
    except BadInput as error:
        found.summary = str(error)
        return found
    unfinished = state.status == "running" or state.attempt is not None
    running = file.home.exists() and file.is_running()
    found.status = "running" if running else "interrupted" if unfinished else state.status
    found.name, found.archetype, found.trigger = card.name, card.archetype, card.trigger.describe()
    found.summary, found.state_file = state.summary, file.state_file
    return found


class LateEscalation(Struct, frozen=True):
    run: str
    best: int
    wasted: int
    """The iterations after the best one, not counting the one that it takes to see a stall."""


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
    """For each failure that recurred, the number of iterations that ended with it."""
    gates: dict[str, int]
    sooner: list[LateEscalation]
    proposals: list[Proposal]


def latest_card(approvals: Approvals, runs: Runs, folder: Path) -> CardFile | None:
    """The card of this repository that ran last, unless a run with no card came after it."""
    ran = [file for file in approvals.within(folder) if file.state_file.exists()]
    file = max(ran, key=lambda each: each.state_file.stat().st_mtime, default=None)
    started = max((record.started for record in runs.within(folder)), default=0.0)
    return file if file and file.state_file.stat().st_mtime >= started else None


def review_run(record: RunRecord, client: Client) -> CardReview:
    """Reviews a run that had no card. The proposals are for the card that it could become."""
    spent, gate = msgspec.convert(client.spent(record.loop), Counters), client.check(record.loop)["gate"]
    verdict = record.verdict or "interrupted"
    entry = RunEntry.of(
        record.checkpoints, spent, run=record.id, verdict=verdict, best=record.best, gate=gate
    )
    return review_card(CardState(card=record.id, counters=entry.spent, runs=[entry]), None)


def review_card(state: CardState, card: Card | None) -> CardReview:
    """Sums up the card's runs, and proposes keys for its next version."""
    failures = Counter(each for entry in state.runs for failing in entry.failing for each in failing)
    gates = Counter[str](entry.gate for entry in state.runs if entry.gate)
    late = [
        LateEscalation(entry.run, entry.best, wasted)
        for entry in state.runs
        if entry.verdict in ("stop", "escalate") and (wasted := entry.spent.iterations - entry.best - 1) > 0
        if entry.item is None  # An item's retry is planned, so it is not wasted.
    ]
    proposals = [*_propose_prompt(state, failures, card), *_propose_check(failures, card)]
    allowed = list(card.gates.allow) if card else []
    if recurring := [gate for gate, count in gates.items() if count > 1 and gate not in allowed]:
        why = "it keeps halting the work; allow it if that is safe"
        proposals.append(Proposal("gates.allow", [*allowed, *recurring], why))
    if late and (card is None or card.stop.on_stall != "escalate"):
        why = f"{plural(sum(each.wasted for each in late), 'iteration')} brought nothing after a stall"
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
        failures={name: count for name, count in failures.most_common(_FAILURES_SHOWN) if count > 1},
        gates=dict(gates),
        sooner=late,
        proposals=proposals,
    )


def _propose_prompt(state: CardState, failures: Counter[str], card: Card | None) -> list[Proposal]:
    prompt = card.iteration.prompt.strip() if card else ""
    causes = Counter(rule for entry in state.runs for rule in entry.rules) + failures
    lines = {
        line: f"`{cause}` came {plural(causes[cause], 'time')}"
        for cause, line in _PROMPT_LINES.items()
        if causes[cause]
    }
    lines |= {item.hint: "a person's hint got an item done" for item in state.having("done") if item.hint}
    if not (lines := {line: why for line, why in lines.items() if line not in prompt}):
        return []
    return [Proposal("iteration.prompt", "\n".join([prompt, *lines]).strip(), "; ".join(lines.values()))]


def _propose_check(failures: Counter[str], card: Card | None) -> list[Proposal]:
    if card is None:
        return []
    late = [command for command in card.verification.commands if failures[f"verify:{command}"] > 1]
    key = "iteration.check" if card.iteration.check else "exit.check"
    if not (late and card.value(key)):
        return []
    why = "it keeps failing only once the check has passed, so the agent hears of it late"
    return [Proposal(key, " && ".join([str(card.value(key)), *late]), why)]


def review_report(review: CardReview) -> str:
    cost = review.cost
    spent = [plural(review.runs, "run"), plural(cost.iterations, "iteration"), duration(cost.seconds)]
    spent += [f"{cost.tokens} tokens"] * bool(cost.tokens) + [f"a cost of {cost.cost:.2f}"] * bool(cost.cost)
    rows = [("Review of", review.card), ("Cost", ", ".join(spent))]
    rows += [("Done", plural(review.done, "item"))] * bool(review.done)
    rows += [("Blocked", f"{item}\n| {why}") for item, why in review.blocked.items()]
    rows += [("Recurs", f"{name}, after {count} iterations") for name, count in review.failures.items()]
    rows += [("Gate", f"{gate}, met {plural(count, 'time')}") for gate, count in review.gates.items()]
    for each in review.sooner:
        text = f"{each.run} could have escalated after iteration {each.best + 1}, and ran {each.wasted} more"
        rows.append(("Sooner", text))
    lines = [f"  {each.key} = {json.dumps(each.value)}\n      # {each.why}" for each in review.proposals]
    advice = "\n".join(["For the card's next version:", *lines]) if lines else "Nothing calls for a change."
    return f"{table(rows)}\n\n{advice}"
