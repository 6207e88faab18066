"""Numbers the attempts, and finds what they share, what improved and what did not."""

from collections.abc import Sequence

from loopwarden.model.checks import Measure
from loopwarden.model.loop import Loop
from loopwarden.model.report import LoopPattern, ReportAttempt
from loopwarden.reports.guidance import guidance_for
from loopwarden.reports.runs import REVIEW
from loopwarden.reports.stretches import Stretch
from loopwarden.tracking.progress import Trend, compare


def attempts_in(loop: Loop, stretch: Stretch) -> tuple[ReportAttempt | None, list[ReportAttempt]]:
    """The baseline, if a check ran before any change, and the attempts."""
    rounds = stretch.rounds
    has_baseline = bool(rounds) and loop.kind in ("observed", "declared") and not rounds[0].changes
    attempts: list[ReportAttempt] = []
    best: Measure | None = None
    for number, each in enumerate(rounds, start=0 if has_baseline else 1):
        attempts.append(attempt := each.as_attempt(number))
        if (measure := each.measure) is None or each.tampering or any(run.unearned for run in each.red):
            continue
        if best is not None:
            attempt.trend = (compare(measure, best) if each.red else Trend.BETTER).value
        if best is None or attempt.trend == "better":
            best = measure
    return (attempts[0], attempts[1:]) if has_baseline else (None, attempts)


def pattern_of(rule: str | None, stretch: Stretch, attempts: Sequence[ReportAttempt]) -> LoopPattern:
    changes = [each.files for each in attempts if each.files]
    prints = [each.failure.fingerprint for each in attempts if each.failure and each.failure.fingerprint]
    pattern = LoopPattern(
        rule=rule,
        meaning=guidance_for(rule).meaning,
        shared_files=_in_all(changes) if len(changes) > 1 else [],
        results=len(prints),
        different=len(set(prints)),
        best=next((each.number for each in reversed(attempts) if each.trend == "better"), None),
        recoveries=stretch.recoveries,
    )
    _compare_failures(pattern, stretch)
    return pattern


def _compare_failures(pattern: LoopPattern, stretch: Stretch) -> None:
    """Only runs of one check that got equally far: a test that did not run was not fixed."""
    if (red := stretch.last_red) is None or red.triage.tool in (None, REVIEW) or red.refused:
        return
    runs = [(each, each.runs[red.name]) for each in stretch.rounds if red.name in each.runs]
    named = [
        [failed.id for failed in run.triage.failures]
        for _, run in runs
        if run.fails and not run.refused and run.triage.tool and run.triage.stage == red.triage.stage
    ]
    if len(named) < 2 or stretch.mended:
        return
    first, last = named[0], named[-1]
    pattern.never_fixed = _in_all(named)
    pattern.broken = [name for name in last if name not in first]
    listed_whole = (red.triage.failed or 0) <= len(last) and not red.name.endswith(" -x")
    if listed_whole and not any(each.tampering for each, _ in runs):
        pattern.fixed = [name for name in first if name not in last]


def _in_all(lists: Sequence[list[str]]) -> list[str]:
    others = [set(each) for each in lists[1:]]
    return [name for name in lists[0] if all(name in each for each in others)]
