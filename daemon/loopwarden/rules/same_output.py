"""A script that reproduces a fault by printing it, and that no change has moved."""

import re

from loopwarden.evidence.text import one_line
from loopwarden.model.facts import Selection
from loopwarden.model.finding import Finding
from loopwarden.rules import advice, same_failure
from loopwarden.rules.standing import graded
from loopwarden.rules.step import Step

# Any other program may well print the same, rightly, all through a refactoring.
_REPRODUCES = re.compile(
    r"(?i)(?:\S+ )?(?:\S*[/_-])?(?:repro(?:duc[a-z]*)?|(?:de)?bug|issue|test)(?![a-z])[\w-]*"
    r"\.(?:py|m?js|ts|rb|php|sh)(?: |$)"
)


def is_unmoved(step: Step, script: Selection) -> bool:
    """It printed just this before, so it is no sign of progress, even after a crash."""
    return _key(step, script) in step.loop.episode.sightings


def judge(step: Step, script: Selection) -> Finding | None:
    if not (key := _key(step, script)) or (count := same_failure.sight(step, key)) < 2:
        return None
    step.loop.episode.setbacks += 1
    if not (verdict := graded(count, step.limits.warn_same_output, step.limits.stop_same_failure)):
        return None
    summary = f"{one_line(script.key, 120)} printed the same {count} times, and no change has moved it"
    return Finding(verdict, "same-failure", summary, (getattr(step.event, "output", ""),), advice.at(verdict))


def _key(step: Step, script: Selection) -> str | None:
    facts = step.facts
    if script.check or facts.tone != "values" or not _REPRODUCES.match(script.key):
        return None
    return f"output {facts.heard}"
