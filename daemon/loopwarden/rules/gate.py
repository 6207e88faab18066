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

_APPROVE = (
    "Stop work and tell a person why this step is needed. "
    "A person allows it with `loopwarden approve`, or lets you go on without it with `loopwarden resume`."
)


@rule.on(ClosedGate)
def judge(closed: ClosedGate, context: RuleContext) -> Finding:
    summary = f"the contract does not allow `{closed.gate}`, so it needs a person's approval"
    evidence = (closed.command,)
    return Finding(Verdict.ESCALATE, summary=summary, evidence=evidence, subject=closed.gate, next=_APPROVE)
