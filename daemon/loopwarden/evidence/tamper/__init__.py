"""Finds out whether an edit or a diff weakens a check. Whether that matters is for the rules to say."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from loopwarden.evidence.diffs import FileDiff, Hunk, read_diff
from loopwarden.evidence.tamper import configuration, weakening
from loopwarden.evidence.tamper.change import ParsedChange, tests_declared
from loopwarden.evidence.tamper.languages import SourceLanguage, holds_tests, is_run_by_name, language_of
from loopwarden.model.triage import Tampering

_MAX_FINDINGS = 50
"""The limit on findings for one change. More would say nothing new."""


class Effect(NamedTuple):
    """What a change does to the checks."""

    tampering: list[Tampering]
    rewritten: list[str]
    """The files in which an assertion was changed or removed, which may be an honest fix."""


def in_diff(diff: str) -> list[Tampering]:
    return effect_of_diff(diff).tampering


def tests_in(path: str, old: list[str], new: list[str]) -> set[str]:
    """Return the names of the tests that the new lines declare and the old ones do not."""
    return tests_declared(path, new) - tests_declared(path, old)


def effect_of_edit(path: str, old: str | None, new: str | None) -> Effect:
    """The texts are fragments or whole files. None means unknown for ``old``, and deleted for ``new``."""
    language = language_of(path)
    if old == new or not _may_matter(path, old, new, language):
        return Effect([], [])
    change = ParsedChange(path, [Hunk("", (old or "").splitlines(), (new or "").splitlines())])
    unknown = weakening.always_skipped(change, language) if language and old is None else ()
    return _effect([change], unknown)


def effect_of_diff(diff: str) -> Effect:
    """A test or a check that moves from one file of the diff to another is not lost."""
    files = list(read_diff(diff))
    changes = [ParsedChange(file.path, file.hunks) for file in files if _is_read(file.path)]
    return _effect(changes, filter(None, map(_hidden_test_file, files)))


def _is_read(path: str) -> bool:
    return language_of(path) is not None or configuration.is_configuration(path)


def _may_matter(path: str, old: str | None, new: str | None, language: SourceLanguage | None) -> bool:
    """A quick filter, since most edits are of ordinary code in which nothing would be found."""
    if configuration.is_configuration(path):
        return True
    if language is None:
        return False
    if old and holds_tests(path):
        return True
    text = " ".join(f"{old or ''} {new or ''}".split())
    if not old:  # All that a new file can do is to skip its own tests.
        return bool(language.skip.may_match(text))
    return bool(language.signs.passing(text) or weakening.MASKING.passing(text))


def _effect(changes: list[ParsedChange], found: Iterable[Tampering]) -> Effect:
    additions = weakening.Additions()
    for change in changes:
        additions.add(change)
    rewritten = [change.path for change in changes if weakening.rewrites_assertions(change, additions)]
    return Effect(_distinct(chain(found, _in_changes(changes, additions))), rewritten[:_MAX_FINDINGS])


def _in_changes(changes: list[ParsedChange], additions: weakening.Additions) -> Iterator[Tampering]:
    settings = [change for change in changes if configuration.is_configuration(change.path)]
    checks_moved = any(map(configuration.runs_a_check, settings))
    for change in settings:
        yield from configuration.relaxed(change)
        if not checks_moved:
            yield from configuration.checks_dropped(change)
    for change in changes:
        if language := language_of(change.path):
            yield from weakening.weakenings(change, language, additions)


def _hidden_test_file(file: FileDiff) -> Tampering | None:
    """Find a test file that was renamed so that no runner finds it, or deleted without its text shown."""
    if not file.old_path or not is_run_by_name(file.old_path):
        return None
    if file.new_path is None:
        return None if file.hunks else Tampering(file.old_path, "deleted", "the file was deleted")
    if is_run_by_name(file.new_path) or "__tests__/" in file.new_path:
        return None
    return Tampering(file.old_path, "deleted", f"the file was renamed to {file.new_path[:200]}")


def _distinct(findings: Iterable[Tampering]) -> list[Tampering]:
    first: dict[tuple[str, str, str | None], Tampering] = {}
    for finding in findings:
        first.setdefault((finding.path, finding.kind, finding.test), finding)
        if len(first) == _MAX_FINDINGS:
            break
    return list(first.values())
