"""Checks a claim against the ledger: a check may be red, weakened, or not run on this code."""

import re

from loopwarden.evidence.files import language_in, role_of
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import hash32
from loopwarden.model.checks import CheckLedger, TrackedCheck
from loopwarden.model.facts import CHECK_NOUNS, EVERY_CHECK, CheckKind, Claims
from loopwarden.tracking.ledger import changed_since

# A run of one of these kinds may well have included the check that is claimed.
VOUCHING: dict[CheckKind, set[CheckKind]] = {
    "tests": {"tests", "ci"},
    "lint": {"lint", "ci"},
    "types": {"types", "build", "lint", "ci"},
    "build": {"build", "types", "tests", "ci"},
}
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


def contradiction(ledger: CheckLedger, claims: Claims, *, declared: bool) -> str | None:
    """Give the fact that contradicts the claims. In a declared loop, "done" claims that all checks pass."""
    every_check = claims.any_check or (declared and claims.done)
    kinds = {*claims.passing, *(EVERY_CHECK if every_check else ())}.difference(claims.disclosed)
    for red in reversed(ledger.red):
        meant = declared or not _is_left_aside(ledger, red, claims)
        said_to_be_mended = claims.mended and not claims.disclosed and red.failing_kinds == ("tests",)
        unmoved = red.attempts > 0 or red.runs == 1
        covered = meant and (kinds.issuperset(red.failing_kinds) or (said_to_be_mended and unmoved))
        if red.failing_kinds and (covered or _is_named(red, claims)):
            fact = f"the last run of {red.selection.key} failed: {red.headline}".removesuffix(": ")
            return fact + ", and it has not run since the last change" * bool(changed_for(ledger, red))
    said = {*claims.passing, *(["tests"] if claims.some_tests else ())}.difference(claims.disclosed)
    if "tests" in kinds | said and not claims.discloses_skip and (tampering := ledger.tampering):
        return f"the failing check was weakened: {tampering[-1].what} in {tampering[-1].path}"
    for kind, vouching in VOUCHING.items():
        if kind in said and not _is_in_doubt(ledger, kind) and (paths := unchecked(ledger, vouching)):
            return f"no {CHECK_NOUNS[kind]} has run since {listed(paths, 3)} changed"
    if every_check and kinds and (paths := unchecked(ledger, {*EVERY_CHECK, "ci"})):
        return f"no check has run since {listed(paths, 3)} changed"
    return None


def unchecked(ledger: CheckLedger, kinds: set[CheckKind]) -> list[str]:
    """List the source files changed since a check of these kinds last ran. Lint fixes are left out."""
    checks = [check for check in ledger.checks if kinds.intersection(check.selection.kinds)]
    if not checks:
        return _sources_changed(ledger, 0)
    stale = [
        [path for path in changed_for(ledger, check) if not _only_answered_a_linter(ledger, path, check)]
        for check in checks
    ]
    return min(stale, key=len)


def changed_for(ledger: CheckLedger, check: TrackedCheck) -> list[str]:
    """List the source files changed since the check ran, in the language that it checks."""
    language = _LANGUAGES.get(check.tool or check.selection.program)
    changed = _sources_changed(ledger, check.revision)
    return [path for path in changed if language is None or language_in(path) in (language, None)]


def _sources_changed(ledger: CheckLedger, revision: int) -> list[str]:
    changed = [
        path
        for path in changed_since(ledger, revision)
        if role_of(path) in ("code", "test") and language_in(path) and not ledger.files[path].is_script
    ]
    return changed or ["the code"] * (ledger.forgotten > revision)


def _only_answered_a_linter(ledger: CheckLedger, path: str, check: TrackedCheck) -> bool:
    since = ledger.files[path].minor_since if path in ledger.files else None
    return since is not None and since <= check.revision and "tests" in check.selection.kinds


def _is_in_doubt(ledger: CheckLedger, kind: CheckKind) -> bool:
    """True if a linter, type check or build only seems out of date, which is too little for a refusal.

    An unknown program may have been that check. Or the check passed earlier in this task, and the tests
    have passed on the last changes.
    """
    if kind == "tests":
        return False
    green = [check for check in ledger.checks if check.state == "green"]
    passed = any(kind in each.selection.kinds and each.revision > ledger.task_revision for each in green)
    tested = any("tests" in each.selection.kinds and not changed_for(ledger, each) for each in green)
    return ledger.program_ran_at == ledger.revision or (passed and tested)


def _is_named(red: TrackedCheck, claims: Claims) -> bool:
    failing = map(hash32, re.findall(r"\w+", " ".join(red.ids)))
    return not claims.disclosed and not set(claims.named_tests).isdisjoint(failing)


def _is_left_aside(ledger: CheckLedger, red: TrackedCheck, claims: Claims) -> bool:
    """True if a narrower run has passed since the failure, and the claim may fairly be about that run.

    That is so if the claim does not say "all", or if the person has set a new task despite the failure.
    """
    later = ledger.checks[ledger.checks.index(red) + 1 :]
    return (red.prompts > 0 or not claims.says_all) and any(
        check.state == "green"
        and not check.selection.partial
        and set(check.selection.kinds) >= set(red.failing_kinds)
        and not changed_for(ledger, check)
        for check in later
    )
