"""Keeps the attempt log, for any kind of loop."""

import re

from loopwarden.evidence.text import hash32, one_line
from loopwarden.model.bounded import remember
from loopwarden.model.episode import LoggedAttempt
from loopwarden.model.events import Attempt
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import AttemptLog

_MOST_ATTEMPTS = 13
_MOST_WORDS = 16
_FILLER = frozenset(["a", "an", "the", "try", "again", "to", "of", "is", "it", "still"])


def log_attempt(context: RuleContext, log: list[LoggedAttempt], attempt: Attempt) -> None:
    if attempt.result == "pass":
        log.clear()
        return
    if len(log) >= _MOST_ATTEMPTS:
        log.remove(min(log, key=lambda each: each.failed))
    label = one_line(f"{attempt.approach}: {attempt.learning}".strip(": "), 120)
    tried = LoggedAttempt(_words(attempt.approach), _words(attempt.learning), attempt.result == "fail", label)
    remember(log, [tried], _MOST_ATTEMPTS)
    context.note(AttemptLog(attempt, log))


def _words(text: str) -> list[int]:
    words = {hash32(word) & 0xFFFFF for word in re.findall(r"\w+", text.lower()) if word not in _FILLER}
    return sorted(words)[:_MOST_WORDS]
