"""A check keeps failing because of the network, the disk or the runner."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Outage

rule = Rule(
    "infrastructure",
    "The machinery fails (network, disk, runner or account), not the code.",
    "Mend the outage and run the check again. The code needs no change for this.",
)


@rule.on(Outage)
def judge(outage: Outage, context: RuleContext) -> Finding | None:
    if outage.times < context.limits.infrastructure_failures:
        return None
    if context.loop.forge:
        summary = f"CI has failed {outage.times} times in a row because of its machinery, not the code"
        advice = "Do not change the code for this. A person needs to mend the CI, and then re-run the job."
    else:
        summary = (
            f"{outage.check} failed {outage.times} times in a row because of the machinery, not the code"
        )
        advice = (
            "Do not change the code. Tell a person; once the machinery is mended, run the check again. "
            "Its pass, or a person's `loopwarden resume`, lifts this."
        )
    return Finding(
        Verdict.ESCALATE, summary=summary, evidence=outage.evidence, next=advice, subject=outage.check
    )
