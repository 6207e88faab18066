"""The same failure again, after an attempt to mend it."""

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.update import Sighted

RULE = "same-failure"


def judge(step: RuleContext) -> Finding | None:
    update, limits = step.update, step.limits
    if (iteration := update.iteration) and iteration.times >= limits.strict_same_failure:
        summary = _unmoved(iteration.times, iteration.check.headline)
        return _finding(step, Verdict.STOP, summary, iteration.check.selection.key)
    if update.sighted:
        return _judge_sighting(step, update.sighted)
    if update.same_output:
        script, times = update.same_output
        if verdict := advice.graded(step, RULE, times, limits.warn_same_output, limits.stop_same_failure):
            summary = f"{one_line(script, 120)} printed the same {times} times, and no change has moved it"
            return Finding(
                verdict, RULE, summary, advice.what_was_shown(step), advice.at(verdict), subject=script
            )
    return None


def _judge_sighting(step: RuleContext, sighted: Sighted) -> Finding | None:
    limits, key = step.limits, sighted.check.selection.key
    exact = advice.graded(step, RULE, sighted.times, limits.warn_same_failure, limits.stop_same_failure)
    # A test that fails in a new way each time may be getting further, so it is given longer.
    by_test = advice.graded(step, RULE, sighted.test_times, limits.warn_same_test, limits.stop_same_test)
    if exact and sighted.times > 1 and by_test is not Verdict.STOP:
        return _finding(step, exact, _unmoved(sighted.times, sighted.check.headline), key)
    if by_test:
        summary = f"{sighted.test} has failed in {sighted.test_times} runs, each after a change"
        return _finding(step, by_test, summary, key)
    return None


def _unmoved(times: int, headline: str) -> str:
    fact = f"the same failure was seen {times} times, and no change has moved it"
    return f"{fact}: {headline}" if headline else fact


def _finding(step: RuleContext, verdict: Verdict, summary: str, check: str) -> Finding:
    return Finding(verdict, RULE, summary, advice.what_fails(step.loop), advice.at(verdict), subject=check)
