"""What a card stores on disk between starts: its state file, and the wakes that wait for a run.

Each is a JSON file that is replaced whole, so no crash leaves half of one.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

import msgspec
from msgspec import Struct, field

from loopwarden.driver.model import Checkpoint
from loopwarden.driver.records import jsonable
from loopwarden.engine.inbox import Answer, InboxItem
from loopwarden.errors import BadInput, explaining_os_errors
from loopwarden.locations import decode_text
from loopwarden.model.events import Budget, Gate
from loopwarden.text import composed
from loopwarden.workspace.contents import write_whole

FORMAT = 1
MAX_LOGGED_RUNS = 200
WAKE_VARIABLE = "LOOPWARDEN_CARD_WAKE"
"""The daemon passes the path of a wake's file to ``loopwarden run`` in this variable."""
ANSWER = "answer"
"""The cause of a wake that starts nothing new, and only resumes work that was interrupted or let through."""
_MAX_LOGGED_FAILURES = 20
_MAX_SET_ASIDE = 50
_CLOCK_SLACK_SECONDS = 60

T = TypeVar("T")
OnDamage = Callable[[str], None]
ItemStatus = Literal["done", "blocked", "in-progress", "pending"]
Work = Literal["done", "blocked", "nothing"]


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Wake(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A reason to run a card."""

    cause: str
    """``time``, ``self-paced``, the name of an event, or ``ANSWER``."""
    time: float = field(default_factory=time.time)
    """For a notice or a due time, every daemon gives the same value."""
    text: str = ""
    """What happened. This is other people's text."""
    loop: str = ""
    branch: str = ""
    sha: str = ""
    url: str = ""
    change: str = ""
    """Names a change of files, by the same value in every checkout that has pulled it."""


class Counters(Struct, kw_only=True):
    iterations: int = 0
    seconds: float = 0.0
    tokens: int = 0
    cost: float = 0.0

    def add(self, other: "Counters", times: int = 1) -> None:
        self.iterations += times * other.iterations
        self.seconds = round(self.seconds + times * other.seconds, 1)
        self.tokens += times * other.tokens
        self.cost += times * other.cost


class WorkItem(Struct, kw_only=True):
    id: str
    status: ItemStatus = "pending"
    failure: bool = False
    """True if the id is that of a failure of the exit check."""
    detail: str = ""
    stage: int = 0
    """How many stages the item has passed."""
    tries: int = 0
    evidence: str = ""
    """Why the last try failed."""
    hint: str = ""
    """A person's advice for the next try."""
    allow: list[Gate] = []
    notes: list[str] = []

    def note(self, text: str, reason: str = "") -> None:
        self.notes.append(f"{_now().isoformat()} {text}" + (f": {reason}" if reason else ""))

    def reopen(self, hint: str) -> None:
        self.status, self.tries, self.hint = "pending", 0, hint
        self.note("a person had it tried again", hint)


class DoneEntry(Struct, kw_only=True):
    item: str
    stage: str | None = None
    commit: str | None = None
    time: datetime = field(default_factory=_now)


class CardFinding(Struct, kw_only=True):
    text: str
    confirmed: bool = True
    time: datetime = field(default_factory=_now)


class PlanInputs(Struct, kw_only=True):
    """What a run's plan was made from. The driver resumes a run only if it is given the same plan again."""

    name: str
    base: str = "HEAD"
    max: int = 0
    budget: Budget | None = None
    known: list[str] = []
    wake: Wake | None = None
    allow: list[Gate] = []


class CardQuestion(Struct, kw_only=True):
    """An inbox item that waits for an answer. One with no ``item`` holds up the whole card."""

    asked: InboxItem
    item: str | None = None
    rule: str | None = None
    attempt: PlanInputs | None = None
    gate: Gate | None = None

    def is_about(self, wake: Wake | None) -> bool:
        """True if the question's run was woken for the same loop, such as one pull request."""
        earlier = self.attempt.wake if self.attempt else None
        return (earlier.loop if earlier else "") == (wake.loop if wake else "")

    def gates_opened_by(self, answer: Answer) -> list[Gate]:
        return [self.gate] if self.gate and answer.action == "approve" else []


class RunEntry(Struct, kw_only=True):
    run: str
    item: str | None = None
    attempt: str | None = None
    """The name of the run's plan, if an answer can resume the run."""
    verdict: str
    rule: str | None = None
    summary: str = ""
    spent: Counters
    best: int = 0
    rules: list[str] = []
    """The rules that fired during the run."""
    failing: list[list[str]] = []
    """The failing ids after each iteration."""
    report: str | None = None
    time: datetime = field(default_factory=_now)
    gate: Gate | None = None
    """The gate at which the run halted."""

    @classmethod
    def of(cls, checkpoints: Sequence[Checkpoint], spent: Counters, **fields: Any) -> Self:
        """``spent`` gives the tokens and the cost. The checkpoints give the iterations and the time."""
        spent.iterations = max(0, len(checkpoints) - 1)
        spent.seconds = round(sum(each.seconds for each in checkpoints), 1)
        rules = [each.rule for each in checkpoints if each.rule]
        failing = [each.verified.failing for each in checkpoints[1:]]
        return cls(spent=spent, rules=rules, failing=failing, **fields)


class PassState(Struct, kw_only=True):
    """One pass through a list or a search, from its first iteration until it is done or given up."""

    run: str
    """The run whose worktree and loop the pass uses."""
    digest: str
    done_before: int = 0
    """The length of the done log when the pass began."""
    used: int = 0
    """The iterations used so far."""
    spent: Counters = field(default_factory=Counters)
    """What counts against the budget."""
    quiet: int = 0
    """How many discovery rounds in a row found nothing new."""
    unsent: list[tuple[Work, str]] = []
    """The iterations that the daemon has not been told of yet, each with its summary."""
    sent: int = 0
    note: str = ""
    """What a person last said when they let the pass go on. Every later prompt holds it."""


class CardState(Struct, kw_only=True):
    """The state file. It holds all that is needed to resume the card, here or on another machine."""

    format: int = FORMAT
    card: str
    digest: str = ""
    """The digest of the card's text that ran last."""
    status: str = "new"
    summary: str = ""
    branch: str | None = None
    head: str | None = None
    items: list[WorkItem] = []
    done: list[DoneEntry] = []
    findings: list[CardFinding] = []
    counters: Counters = field(default_factory=Counters)
    attempts: int = 0
    piloted: str | None = None
    """The digest of the card whose pilot a person approved."""
    current: PassState | None = None
    attempt: PlanInputs | None = None
    """The run that is under way, or was interrupted."""
    questions: list[CardQuestion] = []
    runs: list[RunEntry] = []
    """The latest runs. The counters also cover the older ones."""
    earlier_runs: int = 0
    """How many runs are no longer listed."""
    set_aside: list[CardQuestion] = []
    """Stopped runs and dismissed questions. They hold nothing up, but a person may still let them go on."""
    loop: str | None = None
    """The loop of the latest run or pass, until that is done or given up."""

    def put_aside(self, question: CardQuestion) -> None:
        self.set_aside = [*self.set_aside, question][-_MAX_SET_ASIDE:]

    def log(self, entries: list[RunEntry]) -> None:
        """Drops the oldest entries, except of runs that wait for a person: ``log_whole`` replaces those."""
        for entry in entries:
            entry.failing = [ids[:_MAX_LOGGED_FAILURES] for ids in entry.failing]
        waiting = {
            question.attempt.name for question in (*self.questions, *self.set_aside) if question.attempt
        }
        runs = self.runs + entries
        old = runs[:-MAX_LOGGED_RUNS]
        self.runs = [each for each in old if each.attempt in waiting] + runs[-MAX_LOGGED_RUNS:]
        self.earlier_runs += len({each.run for each in old} - {each.run for each in self.runs})

    def log_whole(self, entry: RunEntry) -> None:
        """The entry covers its run from the start, so it replaces an earlier one, in the counters too."""
        for earlier in [each for each in self.runs if each.run == entry.run]:
            self.runs.remove(earlier)
            self.counters.add(earlier.spent, times=-1)
        self.counters.add(entry.spent)
        self.log([entry])

    def item(self, identifier: str) -> WorkItem | None:
        wanted = composed(identifier)
        return next((item for item in self.items if composed(item.id) == wanted), None)

    def having(self, *statuses: ItemStatus) -> list[WorkItem]:
        return [item for item in self.items if item.status in statuses]

    def add_items(self, identifiers: Iterable[str], source: str) -> list[WorkItem]:
        """Adds and returns the items that are new. An item that is done stays done."""
        listed, new = {"", *(composed(item.id) for item in self.items)}, []
        for identifier in (each.replace("\0", "").strip() for each in identifiers):
            if composed(identifier) not in listed:
                listed.add(composed(identifier))
                new.append(item := WorkItem(id=identifier))
                item.note(f"added from {source}")
        self.items += new
        return new

    def tally(self) -> str:
        counts = [f"{len(items)} {each}" for each in get_args(ItemStatus) if (items := self.having(each))]
        return ", ".join(counts) or "no items"


def load_state(path: Path, card: str) -> CardState:
    state = read_json(path, CardState) or CardState(card=card)
    if state.format > FORMAT:
        raise BadInput(f"{path} was written by a newer loopwarden")
    for entry in state.runs:
        if entry.rule == "gate" and not entry.gate:
            entry.gate = _gate_stored_by_0_1(entry.summary)
    for question in state.questions:
        if question.asked.kind == "gate" and not question.gate:
            question.gate = _gate_stored_by_0_1(question.asked.summary)
    return state


def _gate_stored_by_0_1(summary: str) -> Gate | None:
    """Release 0.1.0 had no field for the gate. It stored it as the last quoted word of the summary."""
    return next((gate for gate in get_args(Gate) if gate in summary.split("`")[-2:-1]), None)


class WakeQueue:
    """The wakes of one card. Each stays a file until its run has ended, so a restart loses none."""

    def __init__(self, folder: Path, on_damage: OnDamage = lambda _: None) -> None:
        self.current = folder / "wake.json"
        self._folder = folder
        self._on_damage = on_damage
        self._due = folder / "pace.json"

    def add(self, wake: Wake) -> None:
        """Replaces a waiting wake with the same cause and loop, so a slow card builds no backlog."""
        name = sha256(f"{wake.cause}\n{wake.loop}".encode()).hexdigest()[:16]
        write_json(self._folder / "wakes" / f"{name}.json", wake)

    def take(self) -> Wake | None:
        """The wake whose run was cut short, or else the oldest. It stays ``current`` until ``finish``."""
        if not self.current.exists():
            if not (waiting := list(self._folder.glob("wakes/*.json"))):
                return None
            min(waiting, key=lambda file: file.stat().st_mtime).replace(self.current)
        remedy = "A run that was under way is carried on. If one was yet to start, use `loopwarden run`."
        if not (wake := read_or_set_aside(self.current, Wake, self._on_damage, remedy)):
            # Nobody knows what the damaged wake asked for, so it must not start a new run.
            write_json(self.current, wake := Wake(cause=ANSWER))
        return wake

    def finish(self) -> None:
        self.current.unlink(missing_ok=True)

    def due(self) -> float:
        """When a self-paced card runs next. If the clock was set back, the time moves back with it."""
        due = read_or_set_aside(self._due, float, self._on_damage, "The card runs now.", math.isfinite) or 0.0
        if due and (set_back := self._due.stat().st_mtime - time.time()) > _CLOCK_SLACK_SECONDS:
            self.set_due(due := due - set_back)
        return due

    def set_due(self, due: float) -> None:
        if self._folder.is_dir():
            write_json(self._due, due)
            os.utime(self._due, (now := time.time(), now))  # A network disk would use its server's clock.


def read_json(path: Path, kind: type[T]) -> T | None:
    """Returns None if there is no such file."""
    try:
        stored = json.loads(decode_text(path.read_bytes()), parse_float=_parse_number)
        return msgspec.convert(stored, kind, dec_hook=lambda make, text: make(text))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"cannot read {path}, which is left as it is: {error}") from None


def _parse_number(literal: str) -> float:
    """Some tools rewrite 1 as 1.0, which must still be accepted where a whole number belongs."""
    return int(number) if (number := float(literal)).is_integer() else number


def read_or_set_aside(
    path: Path, kind: type[T], on_damage: OnDamage, remedy: str, check: Callable[[T], object] = lambda _: True
) -> T | None:
    """Reads a file that the card can do without. A damaged one is renamed, and reads as missing."""
    with suppress(BadInput):
        if (value := read_json(path, kind)) is None or check(value):
            return value
    aside = path.with_name(f"{path.name}.damaged")
    try:
        path.replace(aside)
    except OSError as error:
        raise BadInput(f"{path} is damaged, and cannot be moved away: {error.strerror}. Remove it.") from None
    on_damage(f"{path} is damaged, and is kept as {aside.name}. {remedy}")
    return None


def write_json(path: Path, value: object) -> None:
    with explaining_os_errors(f"cannot write {path}"):
        write_whole(path, f"{json.dumps(jsonable(value), indent=2)}\n".encode())
