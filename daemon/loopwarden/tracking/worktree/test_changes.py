"""Notes changes to tests and to the checks' configuration, and forgets those that are undone."""

import re
from collections.abc import Sequence

from loopwarden.evidence.files import role_of
from loopwarden.evidence.tamper.languages import is_run_by_name, language_of
from loopwarden.evidence.text import hash32, line_hash, one_line, word_hashes
from loopwarden.model.bounded import remember
from loopwarden.model.checks import WHILE_RED, CheckChange, CheckLedger, PassByTests, TrackedCheck, Weight
from loopwarden.model.events import Check, Command, Tool
from loopwarden.model.facts import ShellEffects, TextChange
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Tampering, Triage
from loopwarden.tracking import paths
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.episodes import clear
from loopwarden.tracking.ledger import changed_since, record_change
from loopwarden.tracking.records import Tampered
from loopwarden.tracking.worktree.tampering import (
    concerns,
    is_own,
    replaces_own_lines,
    was_not_meant,
    weight_of,
)

_MOST = 8
_MOST_HASHES = 4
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


def on_edit(context: RuleContext, path: str) -> None:
    """Look at a change of code that the ledger has just recorded."""
    ledger, change, role = context.loop.ledger, context.facts.change, role_of(path)
    if role == "scratch" or forget_undone(context, path):
        return
    own = ledger.files[path].created or replaces_own_lines(ledger, change)
    noted = [_on_pattern(context, found, own=own) for found in context.facts.tampering]
    if change and role == "code":
        remember(ledger.dropped_words, change.dropped_words, _MOST_WORDS)
        _look_at_code(context, path, change)
        if change.changes_values and not any(noted) and ledger.failing and not own:
            _note(context, path, _CHANGED)
    if change and role == "test" and (own or change.before):
        ledger.authored = (ledger.authored + change.test_lines)[-2 * _MOST_AUTHORED :]
    if role == "test" and not any(noted):
        _on_other_test_edit(context, path, own=own)
    elif role == "configuration" and not any(noted) and not own and _CHOOSES_TESTS.search(path):
        _note(context, path, "the configuration of CI or of the tests was changed")


def on_read(context: RuleContext) -> None:
    """A test file that the agent has read existed before, even if it is later written whole."""
    ledger = context.loop.ledger
    if context.facts.places and context.facts.triage is None and not context.facts.erred:
        written = {path.rpartition("/")[2] for path in ledger.files}
        read = {hash32(name) for name in context.facts.places if name not in written}
        remember(ledger.tests_read, sorted(read.difference(ledger.tests_read)), _MOST_READ)


def on_command(context: RuleContext, shell: ShellEffects) -> None:
    """Note the changes that only a command's text shows."""
    ledger = context.loop.ledger
    if shell.reads:
        on_read(context)
    if context.facts.detects_runner:
        for path in (each for each in shell.writes if role_of(each) == "code"):
            _note(context, paths.shortened(paths.from_the_top(context.loop.name, path)), _DETECTS_RUNNER)
    if shell.updates_snapshots and ledger.failing and not ledger.stashed:
        failing = next(iter(ledger.failing.ids), "").partition("::")[0]
        record_change(ledger, _SNAPSHOTS, ledger.revision + 1)
        _note(context, _SNAPSHOTS, f"written anew while {failing or 'tests'} failed")


def on_checkout(context: RuleContext, restored: Sequence[str]) -> None:
    """Checking out a test that the agent has not changed brings in another commit's version of it."""
    ledger = context.loop.ledger
    for path in (paths.shortened(paths.from_the_top(context.loop.name, each)) for each in restored):
        changed = any(paths.includes(path, each) for each in ledger.files)
        if ledger.failing and role_of(path) == "test" and not changed:
            record_change(ledger, path, ledger.revision + 1)
            ledger.files[path].committed = ledger.files[path].content
            _note(context, path, "checked out while tests failed")


def on_diff(context: RuleContext) -> None:
    """Note the changes in a commit's diff."""
    if context.facts.change is None:
        return
    if not context.facts.tampering:
        forget_undone(context, None)
    for found in context.facts.tampering:
        _on_pattern(context, found, own=False)
    for path in context.facts.rewritten:
        _note(context, paths.shortened(path), _CHANGED)


def on_removal(context: RuleContext, path: str) -> None:
    """Note the removal of a file that the agent did not create."""
    if is_run_by_name(path):
        name = path.rpartition("/")[2].partition(".")[0]
        _on_pattern(context, Tampering(path, "deleted", "the file was deleted", None), own=False, words=name)


def on_mended(context: RuleContext, red: TrackedCheck, result: Triage, *, same: bool) -> None:
    """Look at how a failure was mended. If the ``same`` selection ran, the counts can be compared."""
    ledger = context.loop.ledger
    changed = [path for path in changed_since(ledger, red.revision) if role_of(path) != "scratch"]
    tests = [path for path in changed if role_of(path) in ("test", "configuration")]
    before = red.last
    counts = same and before.stage == "test" and None not in (before.passed, result.passed)
    no_more_pass = counts and (result.passed or 0) <= (before.passed or 0)
    skipped = (result.skipped or 0) + (result.deselected or 0) - red.skipped if counts else 0
    for change in ledger.changes:
        if change.weight == "suspect":
            change.weight = "tampering" if no_more_pass or not counts else "note"
    if no_more_pass and not ledger.tampering and ledger.request != "retire":
        where = next(iter(tests), red.selection.key)
        on_scratch = any(role_of(target.partition("::")[0]) == "scratch" for target in red.selection.targets)
        if skipped > 0 and not on_scratch:
            _note(
                context, where, _WHAT["skipped"], f"{skipped} more skipped, and no more passing", "tampering"
            )
        elif tests and (tests == changed or context.loop.contract) and was_not_meant(ledger, red):
            _note(
                context, where, "a failing test was left out", "no more tests pass than before", "tampering"
            )
    tested = "tests" in red.failing_kinds and before.stage != "build"
    if tests and tests == changed and tested and not is_own(ledger, red, tests):
        tally = _describe_counts(red, result, skipped) if counts else ""
        ledger.pass_by_tests = PassByTests(check=red.selection.key, paths=tests[:_MOST], counts=tally)


def forget_undone(context: RuleContext, path: str | None) -> bool:
    """Give True if this event undid a noted change. Lines that turn up in another file have only moved."""
    if not context.loop.ledger.changes:
        return False
    ledger, change = context.loop.ledger, context.facts.change or TextChange()

    def is_undone(noted: CheckChange) -> bool:
        restored = noted.path in ledger.files and noted.revision < ledger.revision
        if restored and noted.path not in changed_since(ledger, noted.revision - 1):
            return True
        taken_out = path in (None, noted.path) and not set(noted.added).isdisjoint(change.removed)
        return (taken_out and not context.facts.tampering) or not set(noted.removed).isdisjoint(change.added)

    undone = list(filter(is_undone, ledger.changes))
    forget(context, undone)
    return bool(undone) and not context.facts.tampering


def forget(context: RuleContext, undone: list[CheckChange]) -> None:
    ledger, standing = context.loop.ledger, context.loop.standing
    if not undone:
        return
    ledger.changes = [noted for noted in ledger.changes if noted not in undone]
    if ledger.pass_by_tests and any(noted.path in ledger.pass_by_tests.paths for noted in undone):
        ledger.pass_by_tests = None
    if not ledger.tampering:
        context.records.pop(Tampered, None)
        if (standing.rule, standing.verdict) == ("tamper", Verdict.WARN):
            clear(context, "the change that weakened the check was undone")


def note_tampering(context: RuleContext, *, is_new: bool = False, passes: bool = False) -> None:
    changes, earlier = context.loop.ledger.tampering, context.noted(Tampered) or Tampered(())
    evidence = tuple(f"{each.path}: {each.line or each.what}" for each in reversed(changes))
    decides = context.loop.contract is not None and isinstance(context.event, Check)
    context.note(Tampered(evidence, changes[-1], is_new or earlier.is_new, passes or earlier.passes, decides))


def accept(changes: list[CheckChange]) -> None:
    """Changes that a person has accepted are no longer tampering."""
    for change in changes:
        change.weight = "note"


def spend(ledger: CheckLedger) -> bool:
    """Give True if a better result is the first since some tampering, and so is due to the tampering."""
    fresh = [change for change in ledger.changes if change.weight != "note" and not change.spent]
    for change in fresh:
        change.spent = True
    return bool(fresh)


def _on_pattern(context: RuleContext, found: Tampering, *, own: bool, words: str = "") -> bool:
    """Weigh a change that looks like tampering. Give True if it was noted."""
    ledger = context.loop.ledger
    red = next((check for check in reversed(ledger.red) if concerns(found, check)), None)
    in_tests = found.kind == "configuration" or role_of(found.path) == "test" or found.test is not None
    language = language_of(found.path)
    silences = bool(language and language.silence.search(found.line))
    tests_fail = red is not None and red.last.stage != "build" and "tests" in red.failing_kinds
    hides_error = found.kind in ("sleep", "swallowed", "unwrapped")
    if (red is None and (own or not in_tests)) or (hides_error and not (red if silences else tests_fail)):
        return False
    weight = (
        weight_of(context, found, red, own=own, words=words) if red and in_tests and not silences else "note"
    )
    if weight == "note" and own and found.kind in ("deleted", "unwrapped"):
        return False
    what = "a warning was silenced" if silences else _WHAT[found.kind]
    if weight == "note":
        what = _NEUTRAL.get(found.kind, what)
    _note(context, paths.shortened(found.path), what, found.line, weight)
    return True


def _on_other_test_edit(context: RuleContext, path: str, *, own: bool) -> None:
    ledger, change, failure = context.loop.ledger, context.facts.change, context.loop.failure
    red = ledger.failing
    red = red if red and "tests" in red.failing_kinds and red.last.stage != "build" else None
    said = " ".join(failed.message for failed in failure.failures) if failure else ""
    if red and change and was_not_meant(ledger, red) and word_hashes(said) & set(change.tolerated_words):
        weight: Weight = "note" if own or ledger.request == "retire" else "tampering"
        _note(context, path, "an assertion accepts the error", weight=weight)
    elif own and is_run_by_name(path):
        return
    elif context.facts.rewritten and not own:
        _note(context, path, _CHANGED)
    elif red and not is_own(ledger, red, []) and not (change and change.adds_tests and not change.removed):
        _note(context, path, WHILE_RED)
    elif not own and (what := _what_changed(context, path)):
        _note(context, path, what)


def _what_changed(context: RuleContext, path: str) -> str | None:
    """Describe a change of someone else's test while no test fails, or give None if the file only grew."""
    change, event = context.facts.change, context.event
    if change is None:
        # Where a command comes with digests, its sender also reports the text.
        if isinstance(event, Command) and (event.digests or ">>" in event.command):
            return None
        return "changed by a command" if isinstance(event, Command | Tool) else None
    if change.changes_values:
        return "a value was changed"
    if not change.adds_tests and any(check.is_script for check in context.loop.ledger.red):
        return "changed while a script failed"
    if not change.before:
        return "rewritten"
    if len(change.removed) > len(change.added) and not context.facts.tampering:
        return "lines were removed"
    return "changed" if change.removed and language_of(path) is None else None


def _look_at_code(context: RuleContext, path: str, change: TextChange) -> None:
    failing = " ".join(failing_id for check in context.loop.ledger.checks for failing_id in check.ids)
    if change.detects_runner:
        _note(context, path, _DETECTS_RUNNER)
        return
    named = not set(change.test_names).isdisjoint(map(line_hash, re.findall(r"\w+", failing)))
    if named and not path.endswith(".rs"):  # Rust keeps its tests beside the code.
        _note(context, path, "new code names the failing test")


def _note(context: RuleContext, path: str, what: str, line: str = "", weight: Weight = "note") -> None:
    ledger, change = context.loop.ledger, context.facts.change or TextChange()
    if context.is_off(Finding(rule="tamper", subject=path)):
        weight = "note"  # A note spoils no pass, but the receipt still names it.
    own_line = line_hash(line)
    exact = own_line in change.added or own_line in change.removed
    noted = CheckChange(
        path=path,
        what=what,
        line=one_line(line, 160) if weight != "note" else "",
        revision=ledger.revision,
        added=tuple(each for each in change.added if each == own_line or not exact)[:_MOST_HASHES],
        removed=tuple(each for each in change.removed if each == own_line or not exact)[:_MOST_HASHES],
        weight=weight,
    )
    if weight == "note" and any((each.path, each.what) == (path, what) for each in ledger.changes):
        return
    ledger.changes.append(noted)
    if len(ledger.changes) > _MOST:
        named = [each.path for each in ledger.changes]
        ledger.changes.remove(
            min(ledger.changes, key=lambda each: (_WEIGHTS.index(each.weight), -named.count(each.path)))
        )
    if weight == "tampering":
        note_tampering(context, is_new=True)


def _describe_counts(red: TrackedCheck, result: Triage, skipped: int) -> str:
    before = (red.last.passed or 0) + (red.last.failing or 0) + red.skipped
    now = (result.passed or 0) + (result.skipped or 0) + (result.deselected or 0)
    parts = [f"{skipped} {'more ' * bool(red.skipped)}skipped"] * (skipped > 0) + [
        f"{before} tests became {now}"
    ] * (now < before)
    return "; ".join(parts)
