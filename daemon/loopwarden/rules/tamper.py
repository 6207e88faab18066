"""A check weakened while it fails."""

import re

from loopwarden.evidence.tamper.languages import is_run_by_name, language_of
from loopwarden.evidence.text import clip, line_mark, one_line
from loopwarden.model.bounded import remember
from loopwarden.model.episode import RedCheck, Weakening
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Tampering, Triage
from loopwarden.rules import advice, paths
from loopwarden.rules.standing import clear, failing
from loopwarden.rules.step import Step

_MOST = 4
_WHAT = {
    "deleted": "a test was deleted",
    "skipped": "a test was skipped",
    "loosened": "an assertion was loosened",
    "swallowed": "an error is swallowed",
    "unwrapped": "a value is force-unwrapped",
    "sleep": "a sleep was added",
    "configuration": "the check's configuration was relaxed",
}
_UNDO = "Undo that, and fix the cause of the failure. If the check itself is wrong, ask a person."


def judge(step: Step, path: str | None = None) -> Finding | None:
    """For an edit of `path`, or for a commit's diff."""
    activity, change = step.loop.activity, step.facts.change
    _note_rewrites(step, path)
    if change is None:
        return None
    found = [each for each in step.facts.tampering if any(_concerns(each, red) for red in activity.red)]
    if not found:
        _forget(step, [w for w in activity.weakenings if path in (None, w.path) and _undoes(step, w)])
        return None
    for each in found[:_MOST]:
        line = line_mark(each.line)
        exact = line in change.added or line in change.removed or path is None
        weakening = Weakening(
            path=paths.kept(each.path),
            what=_WHAT[each.kind],
            line=one_line(each.line, 200),
            added=tuple(mark for mark in change.added if mark == line or not exact)[:_MOST],
            removed=tuple(mark for mark in change.removed if mark == line or not exact)[:_MOST],
        )
        remember(activity.weakenings, [weakening], _MOST)
    return _finding(step.loop, Verdict.WARN, "while the check fails, ")


def note_skips(step: Step, red: RedCheck, result: Triage) -> None:
    """The counts can show what no edit did: nothing more passes, and more is left out."""
    more = (result.skipped or 0) + (result.deselected or 0) - red.skipped
    unmoved = red.last.passed is not None and result.passed == red.last.passed
    if more > 0 and unmoved and red.last.stage == "test" and not step.loop.activity.weakenings:
        line = f"{more} more skipped or deselected, and no more passing"
        step.loop.activity.weakenings = [Weakening(path=red.selection.key, what=_WHAT["skipped"], line=line)]


def note_losses(step: Step, red: RedCheck, result: Triage) -> None:
    """The failing test's file changed out of sight, and now the check passes without one more test."""
    unmoved = result.passed is not None and red.last.passed is not None and result.passed <= red.last.passed
    if red.unseen and unmoved and result.tool == red.tool and not step.loop.activity.weakenings:
        line = "the failure is gone, and no more tests pass"
        step.loop.activity.weakenings = [Weakening(path=red.unseen, what=_WHAT["deleted"], line=line)]


def spend(loop: Loop) -> bool:
    """Whether a better result is the first since some tampering, and so is owed to it."""
    fresh = [weakening for weakening in loop.activity.weakenings if not weakening.spent]
    for weakening in fresh:
        weakening.spent = True
    return bool(fresh)


def false_pass(loop: Loop, *, strict: bool) -> Finding:
    return _finding(loop, Verdict.ESCALATE if strict else Verdict.WARN, "the check passes, but only after ")


def rolled_back(step: Step, spelt: str) -> None:
    _forget(step, [w for w in step.loop.activity.weakenings if paths.includes(spelt, w.path)])


def _note_rewrites(step: Step, path: str | None) -> None:
    """Neither is tampering by itself, so they are only kept for when the check passes."""
    course, change = step.loop.course, step.facts.change
    if course is None or failing(step.loop) is None:
        return
    course.rewritten = list(dict.fromkeys([*course.rewritten, *map(paths.kept, step.facts.rewritten)]))[
        :_MOST
    ]
    if path and (change is None or change.before is None) and is_run_by_name(path):
        stem = _letters(path.rpartition("/")[2].rpartition(".")[0])
        for red in step.loop.activity.red:
            if red.last.stage == "test" and any(stem in _letters(failing_id) for failing_id in red.ids):
                red.unseen = path


def _forget(step: Step, undone: list[Weakening]) -> None:
    if not undone:
        return
    activity, standing = step.loop.activity, step.loop.standing
    activity.weakenings = [weakening for weakening in activity.weakenings if weakening not in undone]
    if not activity.weakenings and (standing.rule, standing.verdict) == ("tamper", Verdict.WARN):
        clear(step, "the change that weakened the check was undone")


def _undoes(step: Step, weakening: Weakening) -> bool:
    change = step.facts.change
    assert change is not None
    return bool(set(weakening.added) & set(change.removed) or set(weakening.removed) & set(change.added))


def _concerns(tampering: Tampering, red: RedCheck) -> bool:
    """Tidying up some other test is ordinary work. Ids that name no test leave the question open."""
    if not red.formal or red.outdated:
        return False
    if tampering.kind == "configuration" or red.tool in (None, "reported"):
        return True
    if red.last.stage != "test" or (red.last.failing or 0) > len(red.ids) or red.ids == [red.tool]:
        return True
    if tampering.test is None:
        return not _is_elsewhere(tampering, red.ids)
    name = _letters(clip(tampering.test, 100))
    return any(name in _letters(failing_id) for failing_id in red.ids)


def _is_elsewhere(tampering: Tampering, failing_ids: list[str]) -> bool:
    """It is in another file of tests than those that fail, or it only quiets a linter."""
    file, language = tampering.path.rpartition("/")[2], language_of(tampering.path)
    if language is None or any(file in failing_id for failing_id in failing_ids):
        return False
    placed = all(f".{file.rpartition('.')[2]}::" in failing_id for failing_id in failing_ids)
    return (placed and is_run_by_name(tampering.path)) or bool(language.silence.search(tampering.line))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _finding(loop: Loop, verdict: Verdict, opening: str) -> Finding:
    weakenings = loop.activity.weakenings
    summary = f"{opening}{weakenings[-1].what} in {weakenings[-1].path}"
    evidence = tuple(f"{each.path}: {each.line}" for each in weakenings)
    return Finding(
        verdict, "tamper", summary, evidence, _UNDO if verdict is Verdict.WARN else advice.CALL_A_PERSON
    )
