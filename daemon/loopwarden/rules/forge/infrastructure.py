"""The machinery fails, again and again."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.blame import Blamed, FailureCause
from loopwarden.rules.forge.case import ForgeContext


def outages(case: ForgeContext, failed: list[Blamed]) -> int:
    """In a row, over heads and re-runs, up to and with this head."""
    here = [max(each.job.outages, 1) for each in failed if each.cause is FailureCause.INFRASTRUCTURE]
    return case.state.streak.outages + max(here) if here else 0


def judge(case: ForgeContext, failed: list[Blamed]) -> Finding | None:
    count = outages(case, failed)
    if count < case.step.limits.infrastructure_failures:
        return None
    summary = f"CI has failed {count} times in a row because of its machinery, not the code"
    advice = "Do not change the code for this. A person needs to mend the CI, and then re-run the job."
    return Finding(Verdict.ESCALATE, "infrastructure", summary, next=advice)
