"""What several rules share: how a count becomes a verdict, the evidence, and the next step."""

import shlex

from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext

RECONSIDER = "Read the original error again, look for its root cause, and change the approach."
CALL_A_PERSON = (
    "Stop work and tell a person what you tried; `loopwarden report` has the evidence. "
    "A person lifts this with `loopwarden resume`."
)
_ONE_STRUGGLE = {"edits", "same-failure"}


def graded(step: RuleContext, rule: str, count: int, warn: int, stop: int) -> Verdict | None:
    """A stop comes only after a warning under that rule, and a turn in which to act on it.

    Limits that leave no room for a warning are the user's own choice.
    """
    warned_in, standing = step.loop.episode.warned.get(rule), step.loop.standing
    if warned_in is None and standing.verdict is Verdict.WARN and {rule, standing.rule} <= _ONE_STRUGGLE:
        warn = max(warn, stop - 1)  # The agent has been told, so this rule only gives a last warning.
    if count < min(warn, stop):
        return None
    heard = warned_in is not None and not (step.turn and step.turn == warned_in)
    return Verdict.STOP if count >= stop and (heard or stop <= warn) else Verdict.WARN


def recover(before: str, path: str | None = None, *, back_and_forth: bool = False) -> str:
    """The ways out of a stop. A rollback comes first only for a file that has gone back and forth."""
    ways = [
        '  replan      loopwarden reset --reason "<the new approach>"',
        "  ask         show a person the report: loopwarden report",
    ]
    rollback = f"  roll back   loopwarden rollback {shlex.quote(path) if path else 'FILE'}"
    ways.insert(0 if back_and_forth else len(ways), rollback)
    return "\n".join([f"Before you {before}, do one of these:", *ways])


def at(verdict: Verdict) -> str:
    return recover("edit anything else") if verdict is Verdict.STOP else RECONSIDER


def what_fails(loop: Loop) -> tuple[str, ...]:
    if loop.failure is None:
        return ()
    named = (f"{failed.id}: {failed.message}".removesuffix(": ") for failed in loop.failure.failures[:3])
    return tuple(named) or (loop.failure.excerpt,)


def what_was_shown(step: RuleContext) -> tuple[str, ...]:
    return (getattr(step.event, "output", None) or getattr(step.event, "old", None) or "(no output)",)
