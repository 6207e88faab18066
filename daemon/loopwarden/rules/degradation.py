"""An iteration's result is worse than the best so far."""

from msgspec.structs import replace

from loopwarden.model.checks import Measure
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import CALL_A_PERSON, Rule, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import Trend
from loopwarden.tracking.records import FailedIteration

rule = Rule(
    "degradation",
    "The last change made the result worse than the best so far.",
    "Say what the last change broke, and how to go on from the best attempt.",
)

_GO_BACK = "Consider going back to that head, and read its failure again before the next push."


@rule.on(FailedIteration)
def judge(iteration: FailedIteration, context: RuleContext) -> Finding | None:
    if iteration.trend is not Trend.WORSE:
        return None
    result, best = (_as_reported(each, context.loop) for each in (iteration.result, iteration.best))
    contract = context.loop.contract
    if contract is None:  # A pull request keeps every head, so a worse one loses nothing.
        summary = f"this head is worse than an earlier one: {_difference(result, best)}"
        return Finding(Verdict.WARN, summary=summary, evidence=iteration.evidence, next=_GO_BACK)
    summary = f"the result is worse than the best so far: {_describe(result)}, after {_describe(best)}"
    evidence = tuple(filter(None, iteration.evidence)) or (_describe(result),)
    if contract.on_stall == "rollback":
        return Finding(Verdict.STOP, summary=summary, evidence=evidence, next=ways_out(undo_first=True))
    advice = f"The best iteration is the one to keep. {CALL_A_PERSON}"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=evidence, next=advice)


def _as_reported(result: Measure, loop: Loop) -> Measure:
    return replace(result, score=-result.score) if result.score and loop.lower_is_better else result


def _describe(result: Measure) -> str:
    if result.score is not None:
        return f"a score of {result.score:.15g}"
    return f"{result.failing or 1} failing at the {result.stage or 'same'} stage"


def _difference(result: Measure, best: Measure) -> str:
    if result.stage and best.stage and result.stage != best.stage:
        return f"it fails at the {result.stage} stage, where that one reached the {best.stage} stage"
    if result.score is not None and best.score is not None and result.score != best.score:
        return f"it scores {result.score:.15g}, against {best.score:.15g}"
    return f"it has {result.failing} failures, against {best.failing}"
