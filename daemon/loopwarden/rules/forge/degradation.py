"""A head that is worse than the best so far."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head, HeadFailure
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.progress import gain


def judge(case: ForgeContext, head: Head, failure: HeadFailure) -> Finding | None:
    best = case.state.streak.best
    if best is None or gain(case.state.streak, head, failure) >= 0:
        return None
    if failure.stage and best.stage and failure.stage != best.stage:
        how = f"it fails at the {failure.stage} stage, where that one reached the {best.stage} stage"
    elif failure.score is not None and best.score is not None and failure.score != best.score:
        how = f"it scores {failure.score:g}, against {best.score:g}"
    else:
        how = f"it has {failure.count} failures, against {best.count}"
    advice = "Consider going back to that head, and read its failure again before the next push."
    return Finding(Verdict.WARN, "degradation", f"this head is worse than an earlier one: {how}", next=advice)
