"""The next steps that several rules share. An agent reads them as often as a person does."""

import shlex

from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict

GO_ON = "Go on."
RECONSIDER = "Read the original error again, look for its root cause, and change the approach."
CALL_A_PERSON = (
    "Stop work and tell a person what you tried; `loopwarden report` has the evidence. "
    "A person lifts this with `loopwarden resume`."
)


def recover(before: str, path: str | None = None) -> str:
    return (
        f"Before you {before}, do one of these:\n"
        f"  roll back   loopwarden rollback {shlex.quote(path) if path else 'FILE'}\n"
        '  replan      loopwarden reset --reason "<the new approach>"\n'
        "  ask         show a person the report: loopwarden report"
    )


def at(verdict: Verdict) -> str:
    return recover("edit anything else") if verdict is Verdict.STOP else RECONSIDER


def what_fails(loop: Loop) -> tuple[str, ...]:
    if loop.failure is None:
        return ()
    named = (f"{failed.id}: {failed.message}".removesuffix(": ") for failed in loop.failure.failures[:3])
    return tuple(named) or (loop.failure.excerpt,)
