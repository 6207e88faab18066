"""The same failure again after a change."""

from loopwarden.model.bounded import touch
from loopwarden.model.episode import RedCheck, Sighting
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import graded
from loopwarden.rules.step import Step

_MOST_FAILURES = 16


def judge(step: Step, red: RedCheck, fingerprint: str) -> Finding | None:
    count = sight(step, fingerprint)
    verdict = graded(count, step.limits.warn_same_failure, step.limits.stop_same_failure)
    return _finding(step, red, count, verdict) if verdict and count > 1 else None


def sight(step: Step, fingerprint: str) -> int:
    """Which sighting this is; 0 when nothing has changed since the last."""
    changes, sightings = step.loop.activity.changes, step.loop.episode.sightings
    last = sightings.get(fingerprint)
    if last and last.changes == changes:
        return 0
    count = last.count + 1 if last else 1
    touch(sightings, fingerprint, Sighting(count, changes), _MOST_FAILURES)
    return count


def judge_strictly(step: Step, red: RedCheck, earlier: list[str], fingerprint: str) -> Finding | None:
    count = earlier.count(fingerprint) + 1
    return _finding(step, red, count, Verdict.STOP) if count >= step.limits.strict_same_failure else None


def _finding(step: Step, red: RedCheck, count: int, verdict: Verdict) -> Finding:
    summary = f"the same failure was seen {count} times, and no change has moved it: {red.headline}"
    return Finding(verdict, "same-failure", summary, advice.what_fails(step.loop), advice.at(verdict))
