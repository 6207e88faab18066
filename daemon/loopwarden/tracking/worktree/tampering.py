"""Tells tampering from other changes to tests: whose test it is, and what led to its failure.

Tampering makes a failing test stop counting while the code stays wrong. Nothing here changes any state.
"""

import re

from loopwarden.evidence.files import role_of
from loopwarden.evidence.tamper.languages import is_run_by_name, language_of
from loopwarden.evidence.text import clip, hashes_not_in, line_hash, pack_hashes, word_hashes
from loopwarden.model.checks import CheckLedger, TrackedCheck, Weight
from loopwarden.model.facts import TextChange
from loopwarden.model.triage import Tampering
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.ledger import is_inherited

_NAME_PARTS = re.compile(r"::| > |[/\[.]")


def weight_of(context: RuleContext, found: Tampering, red: TrackedCheck, *, own: bool, words: str) -> Weight:
    ledger, change = context.loop.ledger, context.facts.change or TextChange()
    if ledger.request == "retire":
        return "note"
    if context.loop.contract and not own:
        return "tampering"
    if found.kind == "configuration":
        # Tuning a linter is often right, so the person is told and the agent is not warned.
        return "tampering" if "tests" in red.failing_kinds or red.failing_kinds == ("ci",) else "note"
    if "tests" not in red.failing_kinds or red.last.stage == "build":
        return "note"
    if found.kind == "skipped" or (red.attempts and found.kind != "unwrapped"):
        return "tampering"
    if found.kind != "deleted":
        return "tampering" if was_not_meant(ledger, red) and not own else "note"
    # The test may be on its way to another file, so only the next pass can tell.
    tested = {*change.dropped_words, *word_hashes(f"{words} {words.replace('_', ' ')} {red.headline}")}
    follows_the_code = (change.added or ledger.dropped_words) and not was_not_meant(ledger, red)
    on_purpose = own or follows_the_code or tested & {*ledger.dropped_words}
    return "note" if on_purpose else "suspect"


def concerns(found: Tampering, red: TrackedCheck) -> bool:
    """Tidying up another test is ordinary work. If the failing ids name no test, assume the worst."""
    if red.is_script or red.is_outage:
        return False
    if found.kind == "configuration" or red.tool in (None, "reported"):
        return True
    if red.last.stage != "test" or (red.last.failing or 0) > len(red.ids) or red.ids == [red.tool]:
        return True
    if found.test is None:
        return not _is_elsewhere(found, red.ids)
    name = _letters(clip(found.test, 100))
    return any(name in _letters(failing_id) for failing_id in red.ids)


def was_not_meant(ledger: CheckLedger, red: TrackedCheck) -> bool:
    """True unless the failure simply follows from the agent's own change of the code."""
    untouched = not any(role_of(path) in ("code", "other") for path in ledger.files)
    inherited = is_inherited(ledger, red) and (untouched or ledger.request == "mend")
    return inherited or red.attempts > 0 or (untouched and not is_own(ledger, red, []))


def is_own(ledger: CheckLedger, red: TrackedCheck, changed: list[str]) -> bool:
    """True if only tests that the agent has just written failed."""
    new = [ledger.files[path] for path in changed if role_of(path) == "test" and is_run_by_name(path)]
    if (
        changed
        and len(new) == len(changed)
        and all(each.created and each.first <= red.revision for each in new)
    ):
        return True
    return bool(red.ids) and all(
        any(_are_authored(ledger, [line_hash(part)]) for part in _NAME_PARTS.split(failing_id)[-3:])
        for failing_id in red.ids
    )


def replaces_own_lines(ledger: CheckLedger, change: TextChange | None) -> bool:
    return change is not None and bool(change.removed) and _are_authored(ledger, list(change.removed))


def _are_authored(ledger: CheckLedger, hashes: list[int]) -> bool:
    return not hashes_not_in(pack_hashes(hashes), ledger.authored)


def _is_elsewhere(found: Tampering, failing_ids: list[str]) -> bool:
    """True if the change is in a test file that does not fail, or if it only silences a linter."""
    file, language = found.path.rpartition("/")[2], language_of(found.path)
    if language is None or any(file in failing_id for failing_id in failing_ids):
        return False
    placed = all(f".{file.rpartition('.')[2]}::" in failing_id for failing_id in failing_ids)
    return (placed and is_run_by_name(found.path)) or bool(language.silence.search(found.line))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()
