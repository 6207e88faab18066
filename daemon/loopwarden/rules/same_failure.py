"""An attempt to mend a failure leaves the failure as it was."""

from itertools import takewhile

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule, last_output
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import FailedIteration, FailureSighting, SameOutput

rule = Rule("same-failure", "The attempts do not reach the cause: the failure stays the same.")

_UNMOVED = "the same failure was seen {} times, and no change has moved it"
_SUMMARIES = {
    "iteration": _UNMOVED,
    "head": "the last push did not move the failure: {} heads in a row fail in the same way",
    "review": "the last push did not help: the review has the same findings as before",
}


@rule.on(FailedIteration)
def judge_iteration(iteration: FailedIteration, context: RuleContext) -> Finding | None:
    times = 1 + len(list(takewhile(lambda each: each == iteration.failure, reversed(iteration.earlier))))
    if times < context.limits.strict_same_failure:
        return None
    summary = _with_headline(_SUMMARIES[iteration.unit].format(times), iteration.headline)
    return Finding(Verdict.STOP, summary=summary, evidence=iteration.evidence, subject=iteration.check)


@rule.on(FailureSighting)
def judge_sighting(sighting: FailureSighting, context: RuleContext) -> Finding | None:
    limits, check = context.limits, sighting.check
    exact = rule.grade(context, sighting.times, limits.warn_same_failure, limits.stop_same_failure)
    # A test that fails in a new way each time may be getting further, so it gets more attempts.
    by_test = rule.grade(context, sighting.test_times, limits.warn_same_test, limits.stop_same_test)
    if exact and sighting.times > 1 and by_test is not Verdict.STOP:
        verdict, summary = exact, _with_headline(_UNMOVED.format(sighting.times), check.headline)
    elif by_test:
        verdict, summary = (
            by_test,
            f"{sighting.test} has failed in {sighting.test_times} runs, each after a change",
        )
    else:
        return None
    return Finding(verdict, summary=summary, evidence=what_fails(context.loop), subject=check.selection.key)


@rule.on(SameOutput)
def judge_script(same: SameOutput, context: RuleContext) -> Finding | None:
    limits = context.limits
    if not (verdict := rule.grade(context, same.times, limits.warn_same_output, limits.stop_same_failure)):
        return None
    summary = f"{one_line(same.script, 120)} printed the same {same.times} times, and no change has moved it"
    return Finding(verdict, summary=summary, evidence=last_output(context), subject=same.script)


def _with_headline(summary: str, headline: str) -> str:
    return f"{summary}: {headline}" if headline else summary
