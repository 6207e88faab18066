"""What a run of a check means: which failures are gone, and whether that is progress."""

from typing import NamedTuple

from msgspec.structs import replace

from loopwarden.evidence.text import clip
from loopwarden.model.bounded import touch
from loopwarden.model.episode import FileWork, RedCheck
from loopwarden.model.facts import Selection
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Triage
from loopwarden.rules import coverage, oscillation, paths, same_failure, tamper
from loopwarden.rules.progress import Trend, best_of, compare, headline, kept, measure
from loopwarden.rules.standing import begin_episode, failing, progress
from loopwarden.rules.step import Step

_MOST_CHECKS = 5
_MOST_SUITES = 3
_MOST_IDS = 10
_ID_SIZE = 160


class Run(NamedTuple):
    selection: Selection
    result: Triage
    reported: bool = False
    score: float | None = None

    @property
    def formal(self) -> bool:
        return self.selection.check or (self.result.tool is not None and self.result.stage == "test")


def red_for(step: Step, selection: Selection) -> RedCheck | None:
    return next((red for red in step.loop.activity.red if red.selection.key == selection.key), None)


def drop(step: Step, selection: Selection) -> None:
    """It no longer fails, and that is no progress."""
    loop = step.loop
    loop.activity.red = [red for red in loop.activity.red if red.selection.key != selection.key]
    if not loop.activity.red:
        loop.failure = None


def drop_scratch(step: Step, removed: tuple[str, ...]) -> None:
    """A throwaway test that is gone can never pass."""
    gone = [path for path in removed if paths.is_scratch(path)]
    for red in step.loop.activity.red if gone else ():
        files = [target.partition("::")[0] for target in red.selection.targets]
        if files and all(any(paths.same_file(path, file) for path in gone) for file in files):
            drop(step, red.selection)


def passed(step: Step, run: Run) -> tuple[str, Finding | None]:
    loop, activity, key = step.loop, step.loop.activity, run.selection.key
    if own := red_for(step, run.selection):
        tamper.note_skips(step, own, run.result)
        tamper.note_losses(step, own, run.result)
    was_failing = failing(loop) is not None
    mended, gained = _settle_others(step, run)
    mended += [own] if own else []
    activity.red = [red for red in activity.red if not any(red is each for each in mended)]
    if run.formal:
        was_failing |= _outdate(step, run, mended=bool(mended))
        gained |= _passes_more(step, run)
    if not activity.red:
        loop.failure = None
    if activity.weakenings and run.formal and (mended or not was_failing):
        tamper.spend(loop)
        if not loop.standing.verdict.halts:
            begin_episode(step)
        return "", tamper.false_pass(loop, strict=run.reported and loop.contract is not None)
    gained |= any(red.formal or not was_failing for red in mended)
    if not gained and (was_failing or not run.formal):
        return f"{key} passes, but that is not what fails" if was_failing else f"{key} succeeded", None
    before, was_halted = loop.episode, loop.standing.verdict.halts
    progress(step, f"{key} passes", lifts=_lifts(step, run, mended))
    if not run.formal and loop.episode is not before and not was_halted:
        # That a script of the moment runs again is weak evidence, so the backstop goes on counting.
        loop.episode.files = {path: FileWork(saves=work.saves) for path, work in before.files.items()}
    return f"{key} passes", None


def failed(step: Step, run: Run) -> tuple[RedCheck, Trend]:
    """Records the failure. If it is better than the best so far, a new episode begins."""
    loop, result, now = step.loop, run.result, measure(run.result, run.score)
    mended, gained = _settle_others(step, run)
    red = red_for(step, run.selection)
    trend = Trend.BETTER if gained else compare(now, red.best) if red else Trend.SAME
    red = red or RedCheck(selection=run.selection, reported=run.reported, best=now)
    red.best, red.last, red.tool = best_of(now, red.best), now, result.tool
    # A runner that is missing, or was called wrongly, says nothing of the code, and is seldom called again.
    red.formal = run.formal and result.category != "infrastructure"
    red.ids = [clip(each.id, _ID_SIZE) for each in result.failures[:_MOST_IDS]]
    red.headline, red.outdated = headline(result) or run.selection.key, False
    red.runs, red.unseen = red.runs + 1, None
    red.skipped = (result.skipped or 0) + (result.deselected or 0)
    others = [each for each in loop.activity.red if each is not red and not any(each is m for m in mended)]
    if len(others) >= _MOST_CHECKS:
        others.remove(
            min(others, key=lambda each: (each.selection.key == loop.activity.blocker, each.formal))
        )
    loop.activity.red = [*others, red]
    if red.formal or failing(loop) is None:
        loop.failure = kept(result)
    if trend is Trend.BETTER and (tamper.spend(loop) or not (red.formal or failing(loop) is None)):
        trend = Trend.SAME
    if trend is Trend.BETTER:
        red.fingerprints = []
        progress(step, f"{run.selection.key} does better than before")
    loop.episode.setbacks += 1
    return red, trend


def judge_patiently(step: Step, red: RedCheck, fingerprint: str | None) -> list[Finding | None]:
    if fingerprint is None:
        return []
    changed = all(seen.changes != step.loop.activity.changes for seen in step.loop.episode.sightings.values())
    swing = oscillation.judge_failure(step, red, fingerprint) if changed else None
    return [swing, same_failure.judge(step, red, fingerprint)]


def _outdate(step: Step, run: Run, *, mended: bool) -> bool:
    """Ages the failures that a passing check says nothing of. True if a failing script is still the task.

    It is while the agent keeps coming back to it. Once left out of a round, it would fail for ever.
    """
    activity = step.loop.activity
    recent = [red for red in activity.red if not red.formal and not red.outdated]
    if run.result.passed:
        for red in activity.red:
            red.outdated |= red.reported != run.reported or red.tool is None or not red.formal
    if failing(step.loop):
        return False
    activity.red = recent if run.result.passed and not (mended or run.reported) else []
    return any(red.runs > 1 for red in activity.red)


def _passes_more(step: Step, run: Run) -> bool:
    """A suite that grows is progress, though some other check has been red all along."""
    records, count = step.loop.activity.most_passed, run.result.passed
    if not count or run.reported:
        return False
    best = records.get(run.selection.key, count)
    touch(records, run.selection.key, max(count, best), _MOST_SUITES)
    return count > best


def _settle_others(step: Step, run: Run) -> tuple[list[RedCheck], bool]:
    """The other selections that this run shows to be mended, and whether any failure is gone."""
    result, mended, gained = run.result, [], False
    still = {clip(each.id, _ID_SIZE) for each in result.failures}
    cut_short = result.result == "fail" and run.selection.key.endswith(" -x")
    complete = (result.failed or 0) <= len(still) and not cut_short
    for red in step.loop.activity.red:
        if run.reported or red.selection.key == run.selection.key:
            continue
        if not coverage.related(run.selection, result, red):
            continue
        if red.last.stage != "test":
            cured = result.stage == "test" or (result.result == "pass" and red.last.stage != result.stage)
            cured |= result.result == "pass" and coverage.covered(run.selection, red) == red.ids
        elif result.stage == "test" and complete and still <= set(red.ids):
            gone = set(coverage.covered(run.selection, red)) - still
            red.ids = [failing_id for failing_id in red.ids if failing_id not in gone]
            cured = bool(gone) and not red.ids
            left = max(0, (red.last.failing or 0) - len(gone))
            gained |= bool(gone) and left < (red.best.failing or 0)
            red.last = replace(red.last, failing=left)
            red.best = best_of(red.last, red.best)
        else:
            continue
        if cured:
            mended.append(red)
    return mended, gained or bool(mended)


def _lifts(step: Step, run: Run, mended: list[RedCheck]) -> bool:
    """With no failing check to blame, passing tests still show that a stopped file is sound."""
    loop, blocker = step.loop, step.loop.activity.blocker
    if loop.standing.rule in ("gate", "stuck", "budget", "max-iterations"):
        return False
    if blocker == run.selection.key or any(red.selection.key == blocker for red in mended):
        return True
    unblamed = all(red.selection.key != blocker or not red.formal for red in loop.activity.red)
    tested = run.reported or bool(run.result.passed)
    return unblamed and tested and (bool(mended) or loop.standing.verdict is Verdict.STOP)
