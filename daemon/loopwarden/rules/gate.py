"""An agent tries a step that the declared loop's contract did not approve in advance."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import ClosedGate

rule = Rule(
    "gate",
    "The agent tried a step that needs a person's approval, and was denied.",
    "Decide whether that step should be taken, and take it yourself if so.",
)


@rule.on(ClosedGate)
def judge(closed: ClosedGate, context: RuleContext) -> Finding:
    summary = f"the contract does not allow `{closed.gate}`, so it needs a person's approval"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=(closed.command,), subject=closed.gate)
