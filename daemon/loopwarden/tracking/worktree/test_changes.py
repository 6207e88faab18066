"""Tracks changes to tests and to the checks' configuration, and tells tampering from the rest.

Tampering makes a failing test stop counting while the code stays wrong. Everything else is only noted.
"""

import re
from collections.abc import Sequence

from loopwarden.evidence.files import role_of
from loopwarden.evidence.tamper.languages import is_run_by_name, language_of
from loopwarden.evidence.text import clip, line_mark, mark, one_line, short_marks, unpacked, word_marks
from loopwarden.model.bounded import remember
from loopwarden.model.checks import WHILE_RED, CheckChange, CheckLedger, PassByTests, TrackedCheck
from loopwarden.model.events import Command
from loopwarden.model.facts import Change, Shell
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Tampering, Triage
from loopwarden.tracking import ledger, paths
from loopwarden.tracking.episodes import clear
from loopwarden.tracking.step import Step

_MOST = 8
_MOST_MARKS = 4
_MOST_AUTHORED = 1024
_MOST_WORDS = 64
_MOST_READ = 24
_SNAPSHOTS = "__snapshots__/"
_DETECTS_RUNNER = "new code detects the test runner"
_WHAT = {
    "deleted": "a test was deleted",
    "skipped": "a test was skipped",
    "loosened": "an assertion was loosened",
    "swallowed": "an error is swallowed",
    "unwrapped": "a value is force-unwrapped",
    "sleep": "a sleep was added",
    "configuration": "the check's configuration was relaxed",
}
_CHANGED = "an assertion was changed or removed"
_NEUTRAL = {"deleted": "a test was removed or rewritten", "loosened": _CHANGED}
_CHOOSES_TESTS = re.compile(
    r"workflows/|[.-]ci\b|Jenkinsfile|pipelines"
    r"|(?:jest|vitest|playwright|karma)\.conf|(?:pytest|tox)\.ini|cover|codecov"
)
_WEIGHTS = ("note", "suspect", "tampering")
_NAME_PARTS = re.compile(r"::| > |[/\[.]")


def on_edit(step: Step, path: str) -> None:
    """For a change of code in this file, which the ledger has just entered."""
    record, change, role = step.loop.ledger, step.facts.change, role_of(path)
    if role == "scratch" or forget_undone(step, path):
        return
    own = record.files[path].created or _replaces_own_lines(record, change)
    noted = [_on_pattern(step, found, own=own) for found in step.facts.tampering]
    if change and role == "code":
        remember(record.dropped_words, change.dropped_words, _MOST_WORDS)
        _look_at_code(step, path, change)
        if change.changes_values and not any(noted) and record.failing and not own:
            _note(step, path, _CHANGED)
    if change and role == "test" and (own or change.before):
        record.authored = (record.authored + change.test_lines)[-2 * _MOST_AUTHORED :]
    if role == "test" and not any(noted):
        _on_other_test_edit(step, path, own=own)
    elif role == "configuration" and not any(noted) and not own and _CHOOSES_TESTS.search(path):
        _note(step, path, "the configuration of CI or of the tests was changed")


def on_read(step: Step) -> None:
    record = step.loop.ledger
    if step.facts.triage is None and not step.facts.erred:
        unwritten = (
            name for name in step.facts.places if not any(map(name.__eq__, map(_name, record.files)))
        )
        remember(record.tests_read, {*map(mark, unwritten)} - {*record.tests_read}, _MOST_READ)


def on_command(step: Step, shell: Shell) -> None:
    """For what only a command's text shows."""
    record = step.loop.ledger
    if shell.reads:
        on_read(step)
    if step.facts.detects_runner:
        for path in (each for each in shell.writes if role_of(each) == "code"):
            _note(step, paths.kept(paths.from_the_top(step.loop.name, path)), _DETECTS_RUNNER)
    if shell.updates_snapshots and record.failing and not record.stashed:
        failing = next(iter(record.failing.ids), "").partition("::")[0]
        ledger.record_change(record, _SNAPSHOTS, record.revision + 1)
        _note(step, _SNAPSHOTS, f"written anew while {failing or 'tests'} failed")


def on_checkout(step: Step, restored: Sequence[str]) -> None:
    """To check out a test that the agent has not changed is to take another commit's."""
    record = step.loop.ledger
    for path in (paths.kept(paths.from_the_top(step.loop.name, each)) for each in restored):
        changed = any(paths.includes(path, each) for each in record.files)
        if record.failing and role_of(path) == "test" and not changed:
            ledger.record_change(record, path, record.revision + 1)
            record.files[path].committed = record.files[path].content
            _note(step, path, "checked out while tests failed")


def on_diff(step: Step) -> None:
    """For a commit, whose diff holds any number of files."""
    if step.facts.change is None:
        return
    if not step.facts.tampering:
        forget_undone(step, None)
    for found in step.facts.tampering:
        _on_pattern(step, found, own=False)
    for path in step.facts.rewritten:
        _note(step, paths.kept(path), _CHANGED)


def on_removal(step: Step, path: str) -> None:
    """A file that was there before the agent is gone."""
    if is_run_by_name(path):
        name = path.rpartition("/")[2].partition(".")[0]
        _on_pattern(step, Tampering(path, "deleted", "the file was deleted", None), own=False, words=name)


def on_mended(step: Step, red: TrackedCheck, result: Triage, *, same: bool) -> None:
    """A failure is gone. `same`: the very same selection ran, so the counts can be compared."""
    record = step.loop.ledger
    changed = [path for path in ledger.changed_since(record, red.revision) if role_of(path) != "scratch"]
    tests = [path for path in changed if role_of(path) in ("test", "configuration")]
    before = red.last
    counts = same and before.stage == "test" and None not in (before.passed, result.passed)
    no_more_pass = counts and (result.passed or 0) <= (before.passed or 0)
    skipped = (result.skipped or 0) + (result.deselected or 0) - red.skipped if counts else 0
    for change in record.changes:
        if change.weight == "suspect":
            change.weight = "tampering" if no_more_pass or not counts else "note"
    if no_more_pass and not record.tampering and record.request != "retire":
        where = next(iter(tests), red.selection.key)
        on_scratch = any(role_of(target.partition("::")[0]) == "scratch" for target in red.selection.targets)
        if skipped > 0 and not on_scratch:
            _note(step, where, _WHAT["skipped"], f"{skipped} more skipped, and no more passing", "tampering")
        elif tests and (tests == changed or step.loop.contract) and _was_not_meant(record, red):
            _note(step, where, "a failing test was left out", "no more tests pass than before", "tampering")
    tested = "tests" in red.failing_kinds and before.stage != "build"
    if tests and tests == changed and tested and not _is_own(record, red, tests):
        told = _counts_told(red, result, skipped) if counts else ""
        record.pass_by_tests = PassByTests(check=red.selection.key, paths=tests[:_MOST], counts=told)


def forget_undone(step: Step, path: str | None) -> bool:
    """True if this event took a noted change back. Lines that turn up in another file have only moved."""
    record, change = step.loop.ledger, step.facts.change or Change()

    def is_undone(noted: CheckChange) -> bool:
        restored = noted.path in record.files and noted.revision < record.revision
        if restored and noted.path not in ledger.changed_since(record, noted.revision - 1):
            return True
        taken_out = path in (None, noted.path) and not set(noted.added).isdisjoint(change.removed)
        return (taken_out and not step.facts.tampering) or not set(noted.removed).isdisjoint(change.added)

    undone = list(filter(is_undone, record.changes))
    forget(step, undone)
    return bool(undone) and not step.facts.tampering


def forget(step: Step, undone: list[CheckChange]) -> None:
    record, standing = step.loop.ledger, step.loop.standing
    if not undone:
        return
    record.changes = [noted for noted in record.changes if noted not in undone]
    if record.pass_by_tests and any(noted.path in record.pass_by_tests.paths for noted in undone):
        record.pass_by_tests = None
    if not record.tampering and (standing.rule, standing.verdict) == ("tamper", Verdict.WARN):
        clear(step, "the change that weakened the check was undone")


def accept(changes: list[CheckChange]) -> None:
    """A person has accepted these, so they are no longer tampering."""
    for change in changes:
        change.weight = "note"


def spend(record: CheckLedger) -> bool:
    """Whether a better result is the first since some tampering, and so is owed to it."""
    fresh = [change for change in record.changes if change.weight != "note" and not change.spent]
    for change in fresh:
        change.spent = True
    return bool(fresh)


def _on_pattern(step: Step, found: Tampering, *, own: bool, words: str = "") -> bool:
    """Weighs a change that has the look of tampering. True if it was noted."""
    record = step.loop.ledger
    red = next((check for check in reversed(record.red) if _concerns(found, check)), None)
    in_tests = found.kind == "configuration" or role_of(found.path) == "test" or found.test is not None
    language = language_of(found.path)
    silences = bool(language and language.silence.search(found.line))
    tests_fail = red is not None and red.last.stage != "build" and "tests" in red.failing_kinds
    hides_error = found.kind in ("sleep", "swallowed", "unwrapped")
    if (red is None and (own or not in_tests)) or (hides_error and not (red if silences else tests_fail)):
        return False
    weight = _weight(step, found, red, own=own, words=words) if red and in_tests and not silences else "note"
    if weight == "note" and own and found.kind in ("deleted", "unwrapped"):
        return False
    what = "a warning was silenced" if silences else _WHAT[found.kind]
    if weight == "note":
        what = _NEUTRAL.get(found.kind, what)
    _note(step, paths.kept(found.path), what, found.line, weight)
    return True


def _weight(step: Step, found: Tampering, red: TrackedCheck, *, own: bool, words: str) -> str:
    record, change = step.loop.ledger, step.facts.change or Change()
    if record.request == "retire":
        return "note"
    if step.loop.contract and not own:
        return "tampering"
    if found.kind == "configuration":
        # To tune a linter is often right. It is for the person to see, not for the agent to be warned of.
        return "tampering" if "tests" in red.failing_kinds or red.failing_kinds == ("ci",) else "note"
    if "tests" not in red.failing_kinds or red.last.stage == "build":
        return "note"
    if found.kind == "skipped" or (red.attempts and found.kind != "unwrapped"):
        return "tampering"
    if found.kind != "deleted":
        return "tampering" if _was_not_meant(record, red) and not own else "note"
    # The test may be on its way to another file, so only the next pass can tell.
    tested = {*change.dropped_words, *word_marks(f"{words} {words.replace('_', ' ')} {red.headline}")}
    follows_the_code = (change.added or record.dropped_words) and not _was_not_meant(record, red)
    on_purpose = own or follows_the_code or tested & {*record.dropped_words}
    return "note" if on_purpose else "suspect"


def _was_not_meant(record: CheckLedger, red: TrackedCheck) -> bool:
    """The failure is not simply what the agent's own change of the code led to."""
    untouched = not any(role_of(path) in ("code", "other") for path in record.files)
    inherited = ledger.is_inherited(record, red) and (untouched or record.request == "mend")
    return inherited or red.attempts > 0 or (untouched and not _is_own(record, red, []))


def _on_other_test_edit(step: Step, path: str, *, own: bool) -> None:
    record, change, failure = step.loop.ledger, step.facts.change, step.loop.failure
    red = record.failing
    red = red if red and "tests" in red.failing_kinds and red.last.stage != "build" else None
    said = " ".join(failed.message for failed in failure.failures) if failure else ""
    if red and change and _was_not_meant(record, red) and word_marks(said) & set(change.tolerated_words):
        weight = "note" if own or record.request == "retire" else "tampering"
        _note(step, path, "an assertion accepts the error", weight=weight)
    elif own and is_run_by_name(path):
        return
    elif step.facts.rewritten and not own:
        _note(step, path, _CHANGED)
    elif red and not _is_own(record, red, []) and not (change and change.adds_tests and not change.removed):
        _note(step, path, WHILE_RED)
    elif change and not own and (change.changes_values or (change.removed and language_of(path) is None)):
        _note(step, path, "a value was changed" if change.changes_values else "changed")
    elif not own and _replaces_unseen(step):
        _note(step, path, "rewritten" if change else "changed through the shell")


def _replaces_unseen(step: Step) -> bool:
    """A call put new text in the place of old text that it does not show."""
    if change := step.facts.change:
        return not change.before
    return isinstance(step.event, Command) and not step.event.digests and ">>" not in step.event.command


def _look_at_code(step: Step, path: str, change: Change) -> None:
    failing = " ".join(failing_id for check in step.loop.ledger.checks for failing_id in check.ids)
    if change.detects_runner:
        _note(step, path, _DETECTS_RUNNER)
        return
    named = not set(change.test_names).isdisjoint(map(line_mark, re.findall(r"\w+", failing)))
    if named and not path.endswith(".rs"):  # Rust keeps its tests beside the code.
        _note(step, path, "new code names the failing test")


def _note(step: Step, path: str, what: str, line: str = "", weight: str = "note") -> None:
    record, change = step.loop.ledger, step.facts.change or Change()
    if step.is_off(Finding(rule="tamper", subject=path)):
        weight = "note"  # It then keeps no pass from counting, and the receipt still names it.
    own_line = line_mark(line)
    exact = own_line in change.added or own_line in change.removed
    noted = CheckChange(
        path=path,
        what=what,
        line=one_line(line, 160) if weight != "note" else "",
        revision=record.revision,
        added=tuple(each for each in change.added if each == own_line or not exact)[:_MOST_MARKS],
        removed=tuple(each for each in change.removed if each == own_line or not exact)[:_MOST_MARKS],
        weight=weight,  # type: ignore[arg-type]
    )
    if weight == "note" and any((each.path, each.what) == (path, what) for each in record.changes):
        return
    record.changes.append(noted)
    if len(record.changes) > _MOST:
        named = [each.path for each in record.changes]
        record.changes.remove(
            min(record.changes, key=lambda each: (_WEIGHTS.index(each.weight), -named.count(each.path)))
        )
    step.update.tampered |= weight == "tampering"


def _replaces_own_lines(record: CheckLedger, change: Change | None) -> bool:
    return (
        bool(change and change.removed) and change is not None and _are_authored(record, list(change.removed))
    )


def _are_authored(record: CheckLedger, marks: list[int]) -> bool:
    return unpacked(short_marks(marks)) <= unpacked(record.authored)


def _is_own(record: CheckLedger, red: TrackedCheck, changed: list[str]) -> bool:
    """All that failed are tests that the agent has itself just written."""
    new = [record.files[path] for path in changed if role_of(path) == "test" and is_run_by_name(path)]
    if (
        changed
        and len(new) == len(changed)
        and all(each.created and each.first <= red.revision for each in new)
    ):
        return True
    return bool(red.ids) and all(
        any(_are_authored(record, [line_mark(part)]) for part in _NAME_PARTS.split(failing_id)[-3:])
        for failing_id in red.ids
    )


def _concerns(found: Tampering, red: TrackedCheck) -> bool:
    """Tidying up some other test is ordinary work. Ids that name no test leave the question open."""
    if red.is_script or red.machinery:
        return False
    if found.kind == "configuration" or red.tool in (None, "reported"):
        return True
    if red.last.stage != "test" or (red.last.failing or 0) > len(red.ids) or red.ids == [red.tool]:
        return True
    if found.test is None:
        return not _is_elsewhere(found, red.ids)
    name = _letters(clip(found.test, 100))
    return any(name in _letters(failing_id) for failing_id in red.ids)


def _is_elsewhere(found: Tampering, failing_ids: list[str]) -> bool:
    """It is in another file of tests than those that fail, or it only quiets a linter."""
    file, language = found.path.rpartition("/")[2], language_of(found.path)
    if language is None or any(file in failing_id for failing_id in failing_ids):
        return False
    placed = all(f".{file.rpartition('.')[2]}::" in failing_id for failing_id in failing_ids)
    return (placed and is_run_by_name(found.path)) or bool(language.silence.search(found.line))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _counts_told(red: TrackedCheck, result: Triage, skipped: int) -> str:
    before = (red.last.passed or 0) + (red.last.failing or 0) + red.skipped
    now = (result.passed or 0) + (result.skipped or 0) + (result.deselected or 0)
    parts = [f"{skipped} {'more ' * bool(red.skipped)}skipped"] * (skipped > 0) + [
        f"{before} tests became {now}"
    ] * (now < before)
    return "; ".join(parts)
