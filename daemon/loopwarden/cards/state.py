"""A card's state file: all that is needed to carry on, here or on another machine."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from loopwarden.cards.documents import read_json
from loopwarden.cards.wakes import Wake
from loopwarden.engine.inbox import InboxItem
from loopwarden.errors import BadInput
from loopwarden.model.events import Budget, Gate
from loopwarden.text import composed

FORMAT = 1
MOST_RUNS = 200
ItemStatus = Literal["pending", "in-progress", "done", "blocked"]
Work = Literal["done", "blocked", "nothing"]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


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


class Item(Struct, kw_only=True):
    id: str
    status: ItemStatus = "pending"
    failure: bool = False
    """It is a failing id of the exit check."""
    detail: str = ""
    stage: int = 0
    """How many stages it is through."""
    tries: int = 0
    evidence: str = ""
    """Of the last try that failed."""
    hint: str = ""
    """A person's word for the next try."""
    allow: list[Gate] = []
    notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(f"{now().isoformat()} {text}")


class Done(Struct, kw_only=True):
    item: str
    stage: str | None = None
    commit: str | None = None
    time: datetime = field(default_factory=now)


class CardFinding(Struct, kw_only=True):
    text: str
    confirmed: bool = True
    time: datetime = field(default_factory=now)


class PlanInputs(Struct, kw_only=True):
    """What a run's plan was made of, so that the same plan resumes it."""

    name: str
    base: str = "HEAD"
    max: int = 0
    budget: Budget | None = None
    known: list[str] = []
    wake: Wake | None = None
    allow: list[Gate] = []


class CardQuestion(Struct, kw_only=True):
    asked: InboxItem
    item: str | None = None
    rule: str | None = None
    attempt: PlanInputs | None = None


class RunEntry(Struct, kw_only=True):
    run: str
    item: str | None = None
    attempt: str | None = None
    """Its name, if an answer can carry the run on."""
    verdict: str
    rule: str | None = None
    summary: str = ""
    spent: Counters
    best: int = 0
    rules: list[str] = []
    """Those that fired on the way."""
    failing: list[list[str]] = []
    """After each iteration."""
    report: str | None = None
    time: datetime = field(default_factory=now)


class Pass(Struct, kw_only=True):
    """One way through a list or a search, from its first iteration until it is done or given up."""

    run: str
    """The run whose worktree and loop it uses."""
    digest: str
    done_before: int = 0
    """The length of the done log when it began."""
    used: int = 0
    """Iterations."""
    spent: Counters = field(default_factory=Counters)
    """Against the budget."""
    quiet: int = 0
    unsent: list[tuple[Work, str]] = []
    sent: int = 0


class CardState(Struct, kw_only=True):
    format: int = FORMAT
    card: str
    digest: str = ""
    """Of the card that ran last."""
    status: str = "new"
    summary: str = ""
    branch: str | None = None
    head: str | None = None
    items: list[Item] = []
    done: list[Done] = []
    findings: list[CardFinding] = []
    counters: Counters = field(default_factory=Counters)
    attempts: int = 0
    piloted: str | None = None
    """The digest of the card whose pilot a person approved."""
    current: Pass | None = None
    attempt: PlanInputs | None = None
    questions: list[CardQuestion] = []
    runs: list[RunEntry] = []
    """The latest. The counters cover all."""
    earlier_runs: int = 0
    """How many are no longer listed."""

    def log(self, entries: list[RunEntry]) -> None:
        """One that waits for a person stays, since its entry is replaced when it goes on."""
        waiting = {question.attempt.name for question in self.questions if question.attempt}
        runs = self.runs + entries
        old = runs[:-MOST_RUNS]
        self.runs = [each for each in old if each.attempt in waiting] + runs[-MOST_RUNS:]
        self.earlier_runs += len({each.run for each in old} - {each.run for each in self.runs})

    def log_whole(self, entry: RunEntry) -> None:
        """The entry covers its run from the start, so it replaces an earlier one, in the counters too."""
        for earlier in [each for each in self.runs if each.run == entry.run]:
            self.runs.remove(earlier)
            self.counters.add(earlier.spent, times=-1)
        self.counters.add(entry.spent)
        self.log([entry])

    def item(self, identifier: str) -> Item | None:
        wanted = composed(identifier)
        return next((item for item in self.items if composed(item.id) == wanted), None)

    def having(self, *statuses: ItemStatus) -> list[Item]:
        return [item for item in self.items if item.status in statuses]

    def enlist(self, identifiers: list[str], source: str) -> list[Item]:
        """Gives those that are new. One that is done stays done."""
        listed, new = {"", *(composed(item.id) for item in self.items)}, []
        for identifier in (each.replace("\0", "").strip() for each in identifiers):
            if composed(identifier) not in listed:
                listed.add(composed(identifier))
                new.append(Item(id=identifier))
        for item in new:
            item.note(f"added from {source}")
        self.items += new
        return new

    def tally(self) -> str:
        statuses: tuple[ItemStatus, ...] = ("done", "blocked", "in-progress", "pending")
        return (
            ", ".join(f"{len(some)} {each}" for each in statuses if (some := self.having(each))) or "no items"
        )


def load_state(path: Path, card: str) -> CardState:
    state = read_json(path, CardState) or CardState(card=card)
    if state.format > FORMAT:
        raise BadInput(f"{path} was written by a newer loopwarden")
    return state
