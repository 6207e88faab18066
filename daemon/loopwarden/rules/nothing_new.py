"""Call after call changes nothing and shows nothing new, or scripted turns go by with no call."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule, last_output, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Repeats

rule = Rule("nothing-new", "The agent keeps looking at what it has already seen, and changes nothing.")

_ACT = "You have seen all of this already. Act on it, or say what you are missing and stop."


@rule.on(Repeats)
def judge_calls(repeats: Repeats, context: RuleContext) -> Finding | None:
    return _finding(context, repeats.nothing_new, "calls in a row changed nothing and showed nothing new")


@rule.on(Turn)
def judge_turns(turn: Turn, context: RuleContext) -> Finding | None:
    count = context.loop.episode.idle_turns if turn.tools == 0 else 0
    return _finding(context, count, "turns in a row answered the same prompt with no call")


def _finding(context: RuleContext, count: int, what: str) -> Finding | None:
    limits = context.limits
    if not (verdict := rule.grade(context, count, limits.warn_nothing_new, limits.stop_nothing_new)):
        return None
    advice = ways_out("go on") if verdict is Verdict.STOP else _ACT
    return Finding(verdict, summary=f"{count} {what}", evidence=last_output(context), next=advice)
