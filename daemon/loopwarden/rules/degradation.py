"""An iteration's result is worse than the best so far."""

from loopwarden.model.checks import Measure
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import Trend


def judge(step: RuleContext) -> Finding | None:
    if (iteration := step.update.iteration) is None or iteration.trend is not Trend.WORSE:
        return None
    red = iteration.check
    summary = f"the result is worse than the best so far: {_told(red.last)}, after {_told(red.best)}"
    evidence = tuple(filter(None, advice.what_fails(step.loop))) or (_told(red.last),)
    if step.loop.contract and step.loop.contract.on_stall == "rollback":
        remedy = advice.recover("edit anything else", back_and_forth=True)
        return Finding(Verdict.STOP, "degradation", summary, evidence, remedy)
    remedy = f"The best iteration is the one to keep. {advice.CALL_A_PERSON}"
    return Finding(Verdict.ESCALATE, "degradation", summary, evidence, remedy)


def _told(result: Measure) -> str:
    if result.score is not None:
        return f"a score of {result.score:g}"
    return f"{result.failing or 1} failing at the {result.stage or 'same'} stage"
