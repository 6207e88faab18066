"""Compares a check's result with the best so far, and leaves known failures out of it."""

from collections.abc import Sequence
from enum import Enum

from msgspec.structs import replace

from loopwarden.evidence.parsers import MAX_FAILURES
from loopwarden.evidence.text import clip, one_line
from loopwarden.evidence.triage import fingerprint
from loopwarden.model.checks import Measure
from loopwarden.model.loop import Loop
from loopwarden.model.triage import STAGES, Failed, Triage

_KEPT_FAILURES = 20
UNFINISHED = Failed(
    "check:unfinished",
    "the run ended early or its list was cut, so more may fail than the known failures; "
    "have the check run to its end (no -x, --bail or -failfast; for cargo, --no-fail-fast)",
)


class Trend(Enum):
    BETTER = "better"
    SAME = "same"
    """A different error is no better and no worse."""
    WORSE = "worse"


def measure(result: Triage, score: float | None = None) -> Measure:
    """Output that no parser recognises looks like one failure however much is wrong, so it is not counted."""
    counted = result.tool is not None and bool(result.failures or result.failed)
    failing = max(result.failed or 0, len(result.failures)) if counted else None
    return Measure(result.stage, failing, result.passed, score)


def gave_up(result: Triage) -> bool:
    """True if a compiler or a type checker stopped at an error, so that its count says little."""
    return result.stage == "build" and result.cut_short and len(result.failures) < MAX_FAILURES


def compare(result: Triage | Measure, best: Triage | Measure) -> Trend:
    """Compare two failing results of the same check."""
    now, then = (measure(each) if isinstance(each, Triage) else each for each in (result, best))
    # The stage comes first, because a broken build can still print a score.
    if now.stage and then.stage and now.stage != then.stage:
        return Trend.BETTER if STAGES.index(now.stage) > STAGES.index(then.stage) else Trend.WORSE
    if now.score is not None and then.score is not None and now.score != then.score:
        return Trend.BETTER if now.score > then.score else Trend.WORSE
    if now.passed is not None and then.passed is not None and now.passed > then.passed:
        return Trend.BETTER
    if now.failing is None:
        return Trend.SAME
    if then.failing is None:
        return Trend.BETTER if now.stage == "test" and then.stage is None else Trend.SAME
    if now.failing == then.failing:
        return Trend.SAME
    return Trend.BETTER if now.failing < then.failing else Trend.WORSE


def best_of(now: Measure, best: Measure) -> Measure:
    """Keep the best of each figure, so that trading one figure for another counts as progress only once."""
    if now.stage != best.stage:
        return now if compare(now, best) is Trend.BETTER else best
    return Measure(
        now.stage,
        min((n for n in (now.failing, best.failing) if n is not None), default=None),
        max((n for n in (now.passed, best.passed) if n is not None), default=None),
        max((n for n in (now.score, best.score) if n is not None), default=None),
    )


def is_known(failing_id: str, known: Sequence[str]) -> bool:
    """An entry that ends in ``*`` stands for every id that starts with it."""
    return failing_id in known or any(
        entry.endswith("*") and failing_id.startswith(entry[:-1]) for entry in known
    )


def without_known(result: Triage, known: Sequence[str]) -> Triage:
    """Remove the known failures from a result.

    If none is left, the result is a pass. A run that was cut short is unknown instead, and says why.
    """
    if not known or result.result != "fail":
        return result
    left = [failed for failed in result.failures if not is_known(failed.id, known)]
    dropped = len(result.failures) - len(left)
    if not dropped:
        return result
    # Tests that were counted but not named still fail. Diagnostics, though, share their ids.
    unnamed = max(0, (result.failed or 0) - len(result.failures)) if result.stage == "test" else 0
    if not left and not unnamed and result.cut_short:
        said = fingerprint(result.stage, [UNFINISHED])
        return replace(result, result="unknown", failures=[UNFINISHED], failed=1, fingerprint=said)
    if not left and not unnamed:
        return replace(result, result="pass", failures=[], failed=0, fingerprint=None, excerpt="")
    return replace(
        result,
        failures=left,
        failed=len(left) + unnamed,
        fingerprint=fingerprint(result.stage, left) if left else None,
    )


def headline(result: Triage) -> str:
    """Say in one line what fails, such as ``test_total (assert 41 == 42) and 2 more``."""
    if not result.failures:
        return ""
    first = result.failures[0]
    message = one_line(first.message.replace(":<line>", ""), 120)
    if result.tool is None:
        return message or one_line(first.id, 120)
    if first.id == result.tool:  # The output only counts the failures.
        return message
    more = max(result.failed or 0, len(result.failures)) - 1
    named = one_line(first.id, 120) + (f" ({message})" if message not in first.id else "")
    return f"{named} and {more} more" if more else named


def what_fails(loop: Loop) -> tuple[str, ...]:
    """Give the loop's first failures, as the evidence for a notice."""
    if loop.failure is None:
        return ()
    named = (f"{failed.id}: {failed.message}".removesuffix(": ") for failed in loop.failure.failures[:3])
    return tuple(named) or (loop.failure.excerpt,)


def trimmed(result: Triage) -> Triage:
    """Cut a result down so that it fits in a loop's state."""
    cut = len(result.failures) > _KEPT_FAILURES
    return replace(
        result,
        failures=[Failed(clip(f.id, 240), clip(f.message, 160)) for f in result.failures[:_KEPT_FAILURES]],
        failed=max(result.failed or 0, len(result.failures)) if cut else result.failed,
        cut_short=result.cut_short or cut,
        excerpt=clip(result.excerpt, 1500),
        flaky=[clip(name, 120) for name in result.flaky[:3]],
    )
