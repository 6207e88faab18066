"""An act that a declared loop's contract did not approve in advance."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext


def judge(step: RuleContext) -> Finding | None:
    if (gate := step.update.gate) is None:
        return None
    summary = f"the contract does not allow `{gate}`, so it needs a person's approval"
    command = getattr(step.event, "command", None) or ""
    return Finding(Verdict.ESCALATE, "gate", summary, (command,), advice.CALL_A_PERSON, subject=gate)
