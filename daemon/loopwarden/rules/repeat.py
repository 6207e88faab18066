"""With no change in between, a call repeats its result, calls end in one error, or edits do not apply."""

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule, last_output, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Repeats

rule = Rule(
    "repeat",
    "The agent repeats its calls and gets the same result.",
    "Say why the call cannot give another result, and what to do in its place.",
)


@rule.on(Repeats)
def judge(repeats: Repeats, context: RuleContext) -> Finding | None:
    count = max(repeats.same_result, repeats.same_error, repeats.misses)
    # Repeating a call can show a change. Repeating an edit that does not apply cannot, so that warns sooner.
    warn = max(1, context.limits.warn_repeats - bool(repeats.misses))
    if not (verdict := rule.grade(context, count, warn, context.limits.stop_repeats)):
        return None
    advice = "Doing it again will not change the answer. Use what it says, or try something else."
    if repeats.misses:
        summary = f"{count} edits in a row did not apply, the last to {repeats.call}"
        advice = "Read the file as it is now, and edit that text."
    elif count == repeats.same_result:
        summary = (
            f"{one_line(repeats.call, 120)} gave the same result {count} times with no change in between"
        )
    else:
        summary = f"{count} calls in a row ended in the same error"
    if verdict is Verdict.STOP:
        advice = ways_out("repeat it or edit anything")
    return Finding(verdict, summary=summary, evidence=last_output(context), next=advice)
