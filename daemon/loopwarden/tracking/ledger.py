"""Keeps the ledger: what changed, what each check last said, and which run clears which failure."""

from collections.abc import Container
from typing import NamedTuple

from msgspec.structs import replace

from loopwarden.evidence.files import language_in, role_of
from loopwarden.evidence.runs import kind_of
from loopwarden.evidence.text import clip, hash32
from loopwarden.model.bounded import remember, touch
from loopwarden.model.checks import ChangedFile, CheckLedger, TrackedCheck
from loopwarden.model.facts import Selection
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking import coverage, paths
from loopwarden.tracking.progress import Trend, best_of, compare, headline, measure

_MOST_FILES = 24
_MOST_VERSIONS = 6
_MOST_FAILING = 4
_MOST_OTHERS = 6
_MOST_IDS = 8
_ID_SIZE = 160
_MOST_INHERITED = 40
_MOST_PLACES = 24
_FADE_AFTER_PROMPTS = 2
_FADE_AFTER_CHANGES = 40


class ObservedRun(NamedTuple):
    selection: Selection
    result: Triage
    reported: bool = False
    score: float | None = None

    @property
    def is_script(self) -> bool:
        return not self.selection.kinds


class RunEffect(NamedTuple):
    """What a run showed about earlier failures."""

    mended: list[TrackedCheck]
    """The checks that no longer fail, in the state that they had while they failed."""
    gained: bool
    """At least one failure is gone."""


def record_change(ledger: CheckLedger, path: str, content: int, *, created: bool = False) -> None:
    ledger.revision += 1
    ledger.stashed = False
    file = ledger.files.get(path) or ChangedFile(first=ledger.revision, created=created)
    remember(file.versions, [(ledger.revision, content % 2**32)], _MOST_VERSIONS)
    if path not in ledger.files and len(ledger.files) >= _MOST_FILES:
        oldest, forgotten = next(iter(ledger.files.items()))
        if language_in(oldest) and role_of(oldest) != "scratch":
            ledger.forgotten = forgotten.versions[-1][0]
    touch(ledger.files, path, file, _MOST_FILES)
    for check in ledger.red:
        if ledger.revision - check.revision >= _FADE_AFTER_CHANGES or check.prompts >= _FADE_AFTER_PROMPTS:
            check.state = "unknown"
    _notice_restored(ledger)


def record_restore(ledger: CheckLedger, spelt: str) -> None:
    """Record that git put these files back as they were committed."""
    for path, file in list(ledger.files.items()):
        if paths.includes(spelt, path) and file.content != file.committed:
            record_change(ledger, path, file.committed)


def record_removal(ledger: CheckLedger, spelt: str) -> bool:
    """Give True if the agent had created every removed file. The failures of such files go with them."""
    gone = [path for path in ledger.files if paths.includes(spelt, path)]
    own = [path for path in gone if ledger.files[path].created and not ledger.files[path].committed]
    if role_of(spelt) != "scratch" and (not own or own != gone):
        return False
    for path in gone:
        del ledger.files[path]
    ledger.checks = [
        each for each in ledger.checks if not (each.runs and _is_only_about(each, [spelt, *gone]))
    ]
    return True


def record_own_script(ledger: CheckLedger, script: Selection) -> None:
    for path, file in ledger.files.items():
        file.is_script |= file.created and paths.same_file(script.script, path)


def record_commit(ledger: CheckLedger) -> None:
    """If the code changed after a failure and was then committed, the failure may no longer hold."""
    for file in ledger.files.values():
        file.committed = file.content
    for check in ledger.red:
        if changed_since(ledger, check.revision) and not check.reported:
            check.state = "unknown"


def record_formatting(ledger: CheckLedger) -> None:
    """A formatter may have mended what a linter found."""
    for check in ledger.red:
        if check.failing_kinds == ("lint",):
            check.state = "unknown"


def record_task(ledger: CheckLedger) -> None:
    ledger.task_revision, ledger.stashed = ledger.revision, False
    for check in ledger.red:
        check.prompts += 1


def changed_since(ledger: CheckLedger, revision: int) -> list[str]:
    """List the files whose code differs from that revision, with the latest change first."""
    return [path for path, file in reversed(ledger.files.items()) if _differs(file, revision)]


def find_check(ledger: CheckLedger, selection: Selection) -> TrackedCheck | None:
    return next((check for check in ledger.checks if coverage.is_same(check.selection, selection)), None)


def failing_ids(ledger: CheckLedger) -> set[str]:
    return {failing_id for check in ledger.red for failing_id in check.ids}


def without_fixed(failure: Triage, fixed: Container[str]) -> Triage:
    left = [each for each in failure.failures if clip(each.id, _ID_SIZE) not in fixed]
    count = failure.failed and failure.failed - len(failure.failures) + len(left)
    return replace(failure, failures=left, failed=count)


def failure_left(ledger: CheckLedger, latest: Triage, fixed: Container[str]) -> Triage | None:
    """What fails after a pass: the rest of the latest failure, or else the check that is still red."""
    if not ledger.red:
        return None
    check = ledger.failing or ledger.red[-1]
    if any(clip(each.id, _ID_SIZE) in check.ids for each in latest.failures):
        return without_fixed(latest, fixed)
    failures, last = [Failed(each) for each in check.ids], check.last
    return Triage(result="fail", tool=check.tool, stage=last.stage, failures=failures, failed=last.failing)


def is_inherited(ledger: CheckLedger, check: TrackedCheck) -> bool:
    """True if every failure was there before the first change of the present task."""
    return bool(check.ids) and all(hash32(failing_id) in ledger.inherited for failing_id in check.ids)


def record_unclear(ledger: CheckLedger, run: ObservedRun) -> None:
    """Record a run whose result is not shown. It puts a failure on older code in doubt."""
    check = find_check(ledger, run.selection) or TrackedCheck(selection=run.selection)
    if check.state != "unknown" and not changed_since(ledger, check.revision):
        return
    for other in ledger.red:
        if coverage.may_include(run.selection, run.result, other) and changed_since(ledger, other.revision):
            other.state = "unknown"
    check.state, check.revision = "unknown", ledger.revision
    _put_last(ledger, check)


def record_reported_pass(ledger: CheckLedger, selection: Selection) -> None:
    """Record that checks are said to pass after unseen work, which makes their last results unknown."""
    for check in ledger.red:
        if not check.reported and not set(check.failing_kinds).isdisjoint(selection.kinds):
            check.state = "unknown"
    ledger.checks = [check for check in ledger.checks if check.selection.key != selection.key]
    _put_last(ledger, TrackedCheck(selection=selection, revision=ledger.revision))


def record_pass(ledger: CheckLedger, run: ObservedRun) -> RunEffect:
    before = find_check(ledger, run.selection)
    mended, gained = _settle_others(ledger, run)
    if before and before.runs:
        mended.append(before)
    forgiven = {hash32(failing_id) for check in mended for failing_id in check.ids}
    ledger.inherited = [each for each in ledger.inherited if each not in forgiven]
    ledger.checks = [check for check in ledger.checks if check is not before]
    if run.is_script or (run.result.passed == 0 and run.result.skipped):  # No test ran.
        return RunEffect(mended, gained)
    most, now = before.most_passed if before else 0, run.result.passed or 0
    check = TrackedCheck(
        selection=run.selection,
        state="green",
        revision=ledger.revision,
        green_at=ledger.revision,
        reported=run.reported,
        tool=run.result.tool,
        most_passed=max(most, now),
    )
    _put_last(ledger, check)
    # A growing suite is progress, even if another check has been red all along.
    return RunEffect(mended, gained or (0 < most < now and not run.reported))


def record_failure(
    ledger: CheckLedger, run: ObservedRun, places: list[str], *, is_outage: bool = False
) -> tuple[TrackedCheck, Trend]:
    result, now = run.result, measure(run.result, run.score)
    check = find_check(ledger, run.selection) or TrackedCheck(selection=run.selection, reported=run.reported)
    gained = not is_outage and _settle_others(ledger, run).gained
    known = check.runs > 0 and not check.is_outage
    trend = compare(now, check.best) if known else Trend.SAME
    if gained or (_moves_on(ledger, check, places) and trend is Trend.SAME):
        trend = Trend.BETTER
    check.best, check.last = best_of(now, check.best) if known else now, now
    kind = kind_of(result) if result.failed or not result.passed else None
    check.failing_kinds = (kind,) if kind and kind in run.selection.kinds else run.selection.kinds
    check.ids = [clip(each.id, _ID_SIZE) for each in result.failures[:_MOST_IDS]]
    check.headline, check.tool, check.is_outage = headline(result), result.tool, is_outage
    check.skipped = (result.skipped or 0) + (result.deselected or 0)
    check.state, check.revision, check.runs, check.prompts = "red", ledger.revision, check.runs + 1, 0
    if ledger.revision == ledger.task_revision and not run.is_script:
        record_inherited(ledger, result)
    _put_last(ledger, check)
    return check, trend


def would_clear(passing: ObservedRun, failing: ObservedRun) -> bool:
    """True if the passing run, coming after the failing one, leaves nothing red."""
    trial = CheckLedger()
    record_failure(trial, failing, [])
    record_pass(trial, passing)
    return not trial.red


def record_inherited(ledger: CheckLedger, result: Triage) -> None:
    hashes = [hash32(clip(each.id, _ID_SIZE)) for each in result.failures[:_MOST_IDS]]
    remember(ledger.inherited, [each for each in hashes if each not in ledger.inherited], _MOST_INHERITED)


def _differs(file: ChangedFile, revision: int) -> bool:
    if revision < file.first:
        return file.content != 0
    return file.content != next((content for at, content in reversed(file.versions) if at <= revision), None)


def _notice_restored(ledger: CheckLedger) -> None:
    """Mark a check green if the code is back where it last passed, as after a deliberate break."""
    for check in ledger.red:
        if check.green_at is None or check.green_at < ledger.forgotten or check.reported:
            continue
        if changed_since(ledger, check.revision) and not changed_since(ledger, check.green_at):
            restored = TrackedCheck(selection=check.selection, tool=check.tool, state="green")
            restored.revision = restored.green_at = check.green_at
            ledger.checks = [restored if each is check else each for each in ledger.checks]


def _is_only_about(check: TrackedCheck, removed: list[str]) -> bool:
    def all_gone(names: list[str] | tuple[str, ...]) -> bool:
        files = [name.partition("::")[0] for name in names]
        return bool(files) and all(any(paths.same_file(file, path) for path in removed) for file in files)

    return all_gone(check.selection.targets or [check.selection.script]) or (
        all_gone(check.ids) and check.last.failing == len(check.ids)
    )


def _moves_on(ledger: CheckLedger, check: TrackedCheck, places: list[str]) -> bool:
    """True if the failure moved from a file that was just changed to a new file, as in a long rename."""
    now, before = list(map(hash32, places)), check.places[len(check.places) - check.latest_places :]
    changed = {hash32(path.rpartition("/")[2]) for path in changed_since(ledger, check.revision)}
    moved = bool(changed.intersection(before).difference(now)) and not set(now) <= set(check.places)
    check.places, check.latest_places = [each for each in check.places if each not in now], len(now)
    remember(check.places, now, _MOST_PLACES)
    return moved


def _settle_others(ledger: CheckLedger, run: ObservedRun) -> RunEffect:
    """Remove from the other checks the failures that this run shows to be mended."""
    result, mended, gained = run.result, [], False
    still = {clip(each.id, _ID_SIZE) for each in result.failures}
    for check in ledger.checks:
        if not check.runs or check.is_script or coverage.is_same(check.selection, run.selection):
            continue
        if not (run.reported or check.reported) and coverage.is_comparable(run.selection, result, check):
            if coverage.clears(run.selection, result, check):
                mended.append(check)
                gained |= result.result == "pass" or check.last.stage != "test" or still <= set(check.ids)
                continue
            gone = set(coverage.rerun(run.selection, result, check)) - still
            gained |= _take_off(check, gone) and still <= set(check.ids)
            if gone and not check.last.failing:
                mended.append(check)
        doubtful = result.result == "pass" and coverage.may_include(run.selection, result, check)
        if doubtful and (changed_since(ledger, check.revision) or run.selection.is_whole):
            check.state = "unknown"
    ledger.checks = [check for check in ledger.checks if not any(check is each for each in mended)]
    return RunEffect(mended, gained)


def _take_off(check: TrackedCheck, gone: set[str]) -> bool:
    """Give True if fewer tests fail than ever before."""
    if not gone:
        return False
    left, best = max(0, (check.last.failing or 0) - len(gone)), check.best.failing or 0
    if left:
        check.ids = [failing_id for failing_id in check.ids if failing_id not in gone]
        check.headline = check.ids[0] if check.ids else ""
    check.last = replace(check.last, failing=left)
    check.best = best_of(check.last, check.best)
    return left < best


def _put_last(ledger: CheckLedger, check: TrackedCheck) -> None:
    others = [each for each in ledger.checks if each is not check]
    alike = [each for each in others if bool(each.runs) == bool(check.runs)]
    if len(alike) >= (_MOST_FAILING if check.runs else _MOST_OTHERS):
        least = min(
            alike, key=lambda each: (each.reported, each.state == "red", _is_last_of_its_kind(each, others))
        )
        others = [each for each in others if each is not least]
    ledger.checks = [*others, check]


def _is_last_of_its_kind(check: TrackedCheck, checks: list[TrackedCheck]) -> bool:
    latest = next(each for each in reversed(checks) if each.selection.kinds == check.selection.kinds)
    return latest is check and not check.is_script
