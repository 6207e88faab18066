"""An agent says that checks pass, and the record contradicts it. The notice states facts, not blame."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import FalseClaim

rule = Rule("false-claim", "The agent reports a success that the check does not show.")

_RUN_IT = "Run the check. If it passes, finish; if not, fix it, or say plainly what still fails."


@rule.on(FalseClaim)
def judge(claim: FalseClaim, context: RuleContext) -> Finding:
    summary = f"the work is reported as passing, but {claim.contradiction}"
    if claim.times >= context.limits.false_claims:
        return Finding(Verdict.ESCALATE, summary=summary, evidence=claim.evidence)
    return Finding(Verdict.WARN, summary=summary, evidence=claim.evidence, next=_RUN_IT)
