"""Ranks each checkpoint of a driven run against the best one, which is the one that a restore goes back to.

The run and its report both read this ranking. It differs from the rules' trend, which asks whether the agent
is getting anywhere, and so forgets the best result when a person resumes the loop.
"""

from msgspec.structs import replace

from loopwarden.model.checks import CUT_SHORT, is_unearned
from loopwarden.model.events import Check
from loopwarden.model.history import CheckpointResult
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Triage
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import Trend, compare, measure, without_known
from loopwarden.tracking.records import Outage


def rank_checkpoint(context: RuleContext, check: Check) -> None:
    """Sets the current attempt's trend. Call this after the rules have judged the check."""
    counter, triage = (
        context.loop.attempts,
        without_known(context.facts.triage or Triage(), context.loop.known),
    )
    # The driver lists failures itself only when the check's output shows none.
    objections = [each if isinstance(each, str) else each.id for each in check.failures]
    measured = measure(triage, check.score)
    result = CheckpointResult(
        measure=replace(measured, failing=None) if objections else measured,
        finished=CUT_SHORT not in objections and not context.noted(Outage),
        fails=check.result != "pass" and not objections,
    )
    if check.iteration == 0:
        counter.best_checkpoint = result
        return
    if context.loop.standing.verdict is Verdict.DONE:
        trend = Trend.BETTER
    elif check.result == "pass" or context.loop.ledger.tampering or is_unearned(objections):
        trend = Trend.WORSE  # The check was weakened, or its pass does not count.
    elif counter.best_checkpoint is None:
        trend = context.trend or Trend.SAME  # Release 0.1.0 began this run.
    else:
        trend = _compare(result, counter.best_checkpoint)
    if trend is Trend.BETTER and check.forbidden:
        trend = Trend.SAME
    if trend is Trend.BETTER:
        counter.best_checkpoint = result
    counter.current.trend = trend.value


def _compare(result: CheckpointResult, best: CheckpointResult) -> Trend:
    if result.finished != best.finished:
        return Trend.BETTER if result.finished else Trend.WORSE
    if result.fails != best.fails and None in (result.measure.score, best.measure.score):
        return Trend.WORSE if result.fails else Trend.BETTER
    return compare(result.measure, best.measure)
