"""With no change in between: the same call and result, one error, or edits that do not apply."""

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "repeat"


def judge(step: RuleContext) -> Finding | None:
    if (repeats := step.update.repeats) is None:
        return None
    count = max(repeats.same_result, repeats.same_error, repeats.misses)
    # A call may be repeated to see whether something changed. An edit that does not apply has no such use.
    warn = max(1, step.limits.warn_repeats - bool(repeats.misses))
    if not (verdict := advice.graded(step, RULE, count, warn, step.limits.stop_repeats)):
        return None
    remedy = "Doing it again will not change the answer. Use what it says, or try something else."
    if repeats.misses:
        summary = f"{count} edits in a row did not apply, the last to {repeats.call}"
        remedy = "Read the file as it is now, and edit that text."
    elif count == repeats.same_result:
        summary = (
            f"{one_line(repeats.call, 120)} gave the same result {count} times with no change in between"
        )
    else:
        summary = f"{count} calls in a row ended in the same error"
    if verdict is Verdict.STOP:
        remedy = advice.recover("repeat it or edit anything")
    return Finding(verdict, RULE, summary, advice.what_was_shown(step), remedy)
