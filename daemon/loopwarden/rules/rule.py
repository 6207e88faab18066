"""What a rule is, and the wording and thresholds that several rules share."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Evidence

R = TypeVar("R")
Judge = Callable[[R, RuleContext], Finding | None]

FIND_THE_CAUSE = "Find the root cause, say why the attempts missed it, and propose one different approach."
RECONSIDER = "Read the original error again, look for its root cause, and change the approach."
CALL_A_PERSON = (
    "Stop work and tell a person what you tried; `loopwarden report` has the evidence. "
    "A person lifts this with `loopwarden resume`."
)
_OVERLAPPING_RULES = {"edits", "same-failure"}


@dataclass(frozen=True)
class Rule:
    name: str
    meaning: str
    """One sentence for a report, on what it means that the rule fired."""
    request: str = FIND_THE_CAUSE
    """What a report asks of the person or agent who is called in."""
    spares_people: bool = True
    """If False, the rule also judges a person's pull request."""
    judges: list[tuple[type, Judge[Any]]] = field(default_factory=list)

    def on(self, record: type[R]) -> Callable[[Judge[R]], Judge[R]]:
        """Call the decorated function for each event that produces a record of this class.

        The function must change nothing. Its finding may leave out the rule's name and the next step.
        """

        def register(judge: Judge[R]) -> Judge[R]:
            self.judges.append((record, judge))
            return judge

        return register

    def grade(self, context: RuleContext, count: int, warn: int, stop: int) -> Verdict | None:
        """Turn a count into a verdict. A stop follows only a warning that the agent had a turn to act on.

        If the user's limits leave no room for a warning, the stop comes at once.
        """
        warned_in, standing = context.loop.episode.warned.get(self.name), context.loop.standing
        overlaps = standing.verdict is Verdict.WARN and {self.name, standing.rule} <= _OVERLAPPING_RULES
        if warned_in is None and overlaps:
            warn = max(warn, stop - 1)  # The other rule has warned already, so only a last warning is due.
        if count < min(warn, stop):
            return None
        could_act = warned_in is not None and not (context.turn and context.turn == warned_in)
        return Verdict.STOP if count >= stop and (could_act or stop <= warn) else Verdict.WARN


def ways_out(before: str = "edit anything else", path: str | None = None, *, undo_first: bool = False) -> str:
    """List the ways out of a stop in a worktree."""
    ways = [
        '  replan      loopwarden reset --reason "<the new approach>"',
        "  ask         show a person the report: loopwarden report",
    ]
    rollback = f"  roll back   loopwarden rollback {shlex.quote(path) if path else 'FILE'}"
    ways.insert(0 if undo_first else len(ways), rollback)
    return "\n".join([f"Before you {before}, do one of these:", *ways])


def last_output(context: RuleContext) -> Evidence:
    return (getattr(context.event, "output", None) or getattr(context.event, "old", None) or "(no output)",)
