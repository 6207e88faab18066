"""An act that a declared loop's contract did not approve in advance."""

from typing import get_args

from loopwarden.model.events import Gate
from loopwarden.model.facts import Shell
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.step import Step


def judge(step: Step, shell: Shell) -> Finding | None:
    if (contract := step.loop.contract) is None:
        return None
    if not (closed := [gate for gate in shell.gates if gate not in contract.allow]):
        return None
    summary = f"the contract does not allow `{closed[0]}`, so it needs a person's approval"
    command = getattr(step.event, "command", None) or ""
    return Finding(Verdict.ESCALATE, "gate", summary, (command,), advice.CALL_A_PERSON, subject=closed[0])


def awaited(standing: Finding) -> Gate | None:
    """The gate that this standing waits for."""
    if standing.rule != "gate":
        return None
    # Release 0.1.0 stored no subject, and named the gate only in the summary.
    return named_in(f"`{standing.subject}`" if standing.subject else standing.summary)


def named_in(summary: str) -> Gate | None:
    return next((gate for gate in get_args(Gate) if f"`{gate}`" in summary), None)
