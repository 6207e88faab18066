"""Several pull requests fail in one way, so the cause lies in what they share."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import CommonFailure

rule = Rule(
    "breakage",
    "Several pull requests fail in one way, so the cause lies in their base or in the CI.",
    "Find what broke for all of them, such as an expired credential or a new dependency, and mend it once.",
)


@rule.on(CommonFailure)
def judge(common: CommonFailure, context: RuleContext) -> Finding:
    numbers = ", ".join(f"#{number}" for number in common.numbers)
    summary = f"{len(common.numbers)} pull requests into this branch fail in the same way ({numbers})"
    advice = (
        "A person needs to mend this once, on the branch or in the CI. Meanwhile it counts against no pull "
        "request. A green head on one of them lifts this."
    )
    return Finding(Verdict.ESCALATE, summary=summary, evidence=common.evidence, next=advice)
