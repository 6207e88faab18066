"""The attempt log shows too many failures, an approach that was tried before, or nothing new learnt."""

import re

from loopwarden.evidence.text import one_line, plural
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import AttemptLog

rule = Rule("attempts", "The logged attempts have stopped leading anywhere new.")

_NOTHING = re.compile(r"(?i)\W*(?:nothing(?: new)?|none|no idea|same(?: as before)?|n/?a)\W*")


@rule.on(AttemptLog)
def judge(log: AttemptLog, context: RuleContext) -> Finding | None:
    *earlier, last = log.entries
    failures = sum(entry.failed for entry in log.entries)
    learnt_nothing = _NOTHING.fullmatch(log.attempt.learning)
    if failures >= context.limits.failed_attempts:
        summary = f"{plural(failures, 'attempt')} failed"
    elif any(entry.failed and _alike(last.approach, entry.approach) for entry in earlier):
        summary = f"this approach was tried before: {one_line(log.attempt.approach, 120)}"
    elif any(learnt_nothing or _alike(last.learning, entry.learning) for entry in earlier):
        summary = "the attempts no longer teach anything new"
    else:
        return None
    return Finding(Verdict.ESCALATE, summary=summary, evidence=tuple(each.label for each in log.entries[-4:]))


def _alike(words: list[int], others: list[int]) -> bool:
    return bool(words) and len(set(words) & set(others)) >= 0.9 * len({*words, *others})
