"""A run of calls that changed nothing and showed nothing new, or of scripted turns with no call."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "nothing-new"
_NEXT = "You have seen all of this already. Act on it, or say what you are missing and stop."


def judge(step: RuleContext) -> Finding | None:
    if isinstance(step.event, Turn) and step.event.tools == 0:
        count = step.loop.episode.idle_turns
        summary = f"{count} turns in a row answered the same prompt with no call"
    elif repeats := step.update.repeats:
        count = repeats.nothing_new
        summary = f"{count} calls in a row changed nothing and showed nothing new"
    else:
        return None
    limits = step.limits
    if not (verdict := advice.graded(step, RULE, count, limits.warn_nothing_new, limits.stop_nothing_new)):
        return None
    remedy = advice.recover("go on") if verdict is Verdict.STOP else _NEXT
    return Finding(verdict, RULE, summary, advice.what_was_shown(step), remedy)
