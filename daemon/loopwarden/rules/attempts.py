"""The attempt log: too many failures, an approach tried before, or nothing new learnt."""

import re

from loopwarden.evidence.text import mark, one_line, plural
from loopwarden.model.episode import Tried
from loopwarden.model.events import Attempt
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import counted, failing, progress
from loopwarden.rules.step import Ruling, Step

_MOST_ATTEMPTS = 13
_MOST_WORDS = 16
_FILLER = frozenset(["a", "an", "the", "try", "again", "to", "of", "is", "it", "still"])
_NOTHING = re.compile(r"(?i)\W*(?:nothing(?: new)?|none|no idea|same(?: as before)?|n/?a)\W*")


def on_attempt(step: Step, attempt: Attempt) -> Ruling:
    log = step.loop.activity.stall.attempts
    finding = record(step, log, attempt)
    if attempt.result != "pass":
        return counted(step, f"attempt {len(log)} is on record", finding)
    if failing(step.loop) is None:
        progress(step, "an attempt succeeded")
    return counted(step, "the attempt succeeded")


def record(step: Step, log: list[Tried], attempt: Attempt) -> Finding | None:
    if attempt.result == "pass":
        log.clear()
        return None
    label = one_line(f"{attempt.approach}: {attempt.learning}".strip(": "), 120)
    tried = Tried(_words(attempt.approach), _words(attempt.learning), attempt.result == "fail", label)
    earlier = list(log)
    log.append(tried)
    if len(log) > _MOST_ATTEMPTS:
        log.remove(min(log, key=lambda each: each.failed))
    failures = sum(each.failed for each in log)
    if failures >= step.limits.failed_attempts:
        summary = f"{plural(failures, 'attempt')} failed"
    elif any(each.failed and _alike(tried.approach, each.approach) for each in earlier):
        summary = f"this approach was tried before: {one_line(attempt.approach, 120)}"
    elif any(_alike(tried.learning, each.learning) for each in earlier) or (
        earlier and _NOTHING.fullmatch(attempt.learning)
    ):
        summary = "the attempts no longer teach anything new"
    else:
        return None
    evidence = tuple(each.label for each in log[-4:])
    return Finding(Verdict.ESCALATE, "attempts", summary, evidence, advice.CALL_A_PERSON)


def _words(text: str) -> list[int]:
    words = {mark(word) & 0xFFFFF for word in re.findall(r"\w+", text.lower()) if word not in _FILLER}
    return sorted(words)[:_MOST_WORDS]


def _alike(one: list[int], other: list[int]) -> bool:
    return bool(one) and len(set(one) & set(other)) >= 0.9 * len({*one, *other})
