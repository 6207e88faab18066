"""The attempt log: too many failures, an approach tried before, or nothing new learnt."""

import re

from loopwarden.evidence.text import one_line, plural
from loopwarden.model.episode import Tried
from loopwarden.model.events import Attempt
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

_NOTHING = re.compile(r"(?i)\W*(?:nothing(?: new)?|none|no idea|same(?: as before)?|n/?a)\W*")


def judge(step: RuleContext) -> Finding | None:
    return judge_log(step, step.loop.activity.stall.attempts)


def judge_log(step: RuleContext, log: list[Tried]) -> Finding | None:
    """The event's attempt is the last entry of the log."""
    if not isinstance(attempt := step.event, Attempt) or not log:
        return None
    *earlier, tried = log
    failures = sum(each.failed for each in log)
    if failures >= step.limits.failed_attempts:
        summary = f"{plural(failures, 'attempt')} failed"
    elif any(each.failed and _alike(tried.approach, each.approach) for each in earlier):
        summary = f"this approach was tried before: {one_line(attempt.approach, 120)}"
    elif any(
        _alike(tried.learning, each.learning) or _NOTHING.fullmatch(attempt.learning) for each in earlier
    ):
        summary = "the attempts no longer teach anything new"
    else:
        return None
    evidence = tuple(each.label for each in log[-4:])
    return Finding(Verdict.ESCALATE, "attempts", summary, evidence, advice.CALL_A_PERSON)


def _alike(one: list[int], other: list[int]) -> bool:
    return bool(one) and len(set(one) & set(other)) >= 0.9 * len({*one, *other})
