"""What the ledger says to a person, and to a claim that checks pass."""

import re
import textwrap
from collections.abc import Iterator

from loopwarden.evidence.files import language_in, role_of
from loopwarden.evidence.text import mark, one_line, plural
from loopwarden.model.checks import CheckLedger, TrackedCheck
from loopwarden.model.facts import EVERY_CHECK, CheckKind, Claims
from loopwarden.tracking.ledger import changed_since, is_inherited

_MOST_NAMED = 6
# A run of one of these kinds may well have included the check that is claimed.
_VOUCHING: dict[CheckKind, set[CheckKind]] = {
    "tests": {"tests", "ci"},
    "lint": {"lint", "ci"},
    "types": {"types", "build", "lint", "ci"},
    "build": {"build", "types", "tests", "ci"},
}
_NOUNS = {"tests": "test", "lint": "linter", "types": "type check", "build": "build"}
_LANGUAGES = {
    tool: language
    for language, tools in {
        "python": "pytest unittest mypy pyright ruff",
        "javascript": "jest vitest mocha bun deno tsc eslint biome",
        "go": "go golangci-lint",
        "rust": "cargo",
    }.items()
    for tool in tools.split()
}


def lines_of(ledger: CheckLedger, pull_request: str | None = None) -> dict[int, str]:
    """The receipt's lines, each under a mark that stays the same while the news does."""
    lines = [_red_line(ledger, pull_request), _tests_line(ledger), _unchecked_line(ledger)]
    return {mark(news): f"loopwarden: {line}." for news, line in filter(None, lines)}


def contradiction(ledger: CheckLedger, claims: Claims, *, declared: bool) -> str | None:
    """The fact that speaks against the claims. In a declared loop, "done" claims that the check passes."""
    generally = claims.any_check or (declared and claims.done)
    kinds = {*claims.passing, *(EVERY_CHECK if generally else ())}.difference(claims.disclosed)
    for check in reversed(ledger.red):
        names_it = not set(claims.named_tests).isdisjoint(map(mark, re.findall(r"\w+", " ".join(check.ids))))
        if check.failing_kinds and (
            kinds.issuperset(check.failing_kinds) or (names_it and not claims.disclosed)
        ):
            since = ", and it has not run since the last change" if _stale(ledger, check, minor=True) else ""
            return (
                f"the last run of {check.selection.key} failed: {check.headline}".removesuffix(": ") + since
            )
    if claims.some_tests and "tests" not in claims.disclosed:
        kinds.add("tests")
    if "tests" in kinds and not claims.discloses_skip and (tampering := ledger.tampering):
        return f"the failing check was weakened: {tampering[-1].what} in {tampering[-1].path}"
    for kind in _VOUCHING:
        said = kind in claims.passing or (kind == "tests" and claims.some_tests)
        if said and kind in kinds and (unchecked := _unchecked(ledger, _VOUCHING[kind], minor=False)):
            return f"no {_NOUNS[kind]} has run since {_listed(unchecked, 3)} changed"
    if generally and kinds and (unchecked := _unchecked(ledger, {*EVERY_CHECK, "ci"}, minor=False)):
        return f"no check has run since {_listed(unchecked, 3)} changed"
    return None


def _red_line(ledger: CheckLedger, pull_request: str | None) -> tuple[str, str] | None:
    # One failure is often seen through several selections. The latest of them speaks for all.
    red = {check.failing_kinds: check for check in ledger.red if check.failing_kinds}
    parts = [_fails(ledger, check) for check in reversed(red.values())][:2]
    news = [f"{check.failing_kinds} {check.ids}" for check in red.values()]
    if pull_request:
        parts.append(pull_request)
    return (f"red {news} {pull_request}", "; ".join(parts)) if parts else None


def _fails(ledger: CheckLedger, check: TrackedCheck) -> str:
    if check.machinery:
        text = f"{_name(check)} failed because of the machinery, not the code"
    else:
        text = f"{_name(check)} {'still ' * (check.runs > 1)}fails{_what_fails(check)}"
        text += ", as it did before these changes" * (is_inherited(ledger, check) and check.runs > 1)
    if _stale(ledger, check, minor=True):
        text += f", and was last run {plural(ledger.revision - check.revision, 'edit')} ago"
    return text


def _what_fails(check: TrackedCheck) -> str:
    if check.tool is None or not check.ids or check.ids == [check.tool]:
        return ""
    names = [one_line(failing_id.rpartition("::")[2], 80) for failing_id in check.ids[:2]]
    more = max(check.last.failing or 0, len(check.ids)) - len(names) if check.last.stage == "test" else 0
    return f" ({', '.join(names)}{f' and {more} more' if more else ''})"


def _tests_line(ledger: CheckLedger) -> tuple[str, str] | None:
    by_path: dict[str, str] = {}
    for change in sorted(ledger.changes, key=lambda change: change.weight != "tampering"):
        by_path.setdefault(change.path, change.what)
    opening, counts = "tests or their set-up changed", ""
    if passed := ledger.pass_by_tests:
        opening = f"{_short(passed.check)} passes, but only tests or their set-up changed since it failed"
        counts = f"; {passed.counts}" if passed.counts else ""
        by_path = {path: by_path.get(path, "") for path in passed.paths} | by_path
    elif any(role_of(path) == "code" for path in by_path):
        opening = "look at these changes"
    named = [f"{path} ({what})" if what else path for path, what in by_path.items()]
    return (f"tests {sorted(named)}", f"{opening}: {_listed(named, _MOST_NAMED)}{counts}") if named else None


def _unchecked_line(ledger: CheckLedger) -> tuple[str, str] | None:
    tests = [check for check in ledger.checks if _VOUCHING["tests"].intersection(check.selection.kinds)]
    if any(check.state == "red" for check in tests):
        return None  # The first line says how old that run is.
    unchecked = _unchecked(ledger, _VOUCHING["tests"] if tests else {*EVERY_CHECK}, minor=False)
    if not unchecked:
        return None
    subject = "no test has run" if tests else "no test, build or linter was seen to run"
    return f"unchecked {tests and tests[-1].revision}", f"{subject} since {_listed(unchecked, 3)} changed"


def _unchecked(ledger: CheckLedger, kinds: set[CheckKind], *, minor: bool) -> list[str]:
    """The source files that changed since a check of these kinds last ran."""
    checks = [check for check in ledger.checks if kinds.intersection(check.selection.kinds)]
    if not checks:
        return list(_sources(ledger, 0, None, minor=minor))
    stale = [_stale(ledger, check, minor=minor) for check in checks]
    latest = max(check.revision for check in checks)
    changed = [
        path for path in _sources(ledger, latest, None, minor=minor) if any(path in each for each in stale)
    ]
    return changed if all(stale) else []


def _stale(ledger: CheckLedger, check: TrackedCheck, *, minor: bool) -> list[str]:
    language = _LANGUAGES.get(check.tool or check.selection.program)
    return list(_sources(ledger, check.revision, language, minor=minor))


def _sources(ledger: CheckLedger, revision: int, language: str | None, *, minor: bool) -> Iterator[str]:
    """Without `minor`, a change that only answered a linter is left out."""
    for path in changed_since(ledger, revision):
        since = ledger.files[path].minor_since
        counts = (minor or since is None or since > revision or not revision) and not ledger.files[
            path
        ].is_script
        if (
            counts
            and role_of(path) in ("code", "test")
            and language_in(path) == (language or language_in(path) or "")
        ):
            yield path
    if ledger.forgotten > revision and not ledger.files:
        yield "the code"


def _name(check: TrackedCheck) -> str:
    return _short(check.selection.key)


def _short(command: str) -> str:
    return textwrap.shorten(command, 50, placeholder=" …")


def _listed(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
