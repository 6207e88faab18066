"""Finds changes that relax the configuration of a check or of CI."""

import re
from collections.abc import Iterator
from functools import lru_cache

from loopwarden.evidence.screen import Screened
from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, code, count_matches, matching
from loopwarden.model.triage import Tampering

_PIPELINE = re.compile(
    r"(?:^|/)(?:\.(?:github|gitea|forgejo)/workflows/[^/]+|\.(?:circleci|buildkite|ci|woodpecker|husky)/[^/]+"
    r"|\.(?:gitlab-ci|travis|drone|woodpecker)\.ya?ml|(?:azure|bitbucket)-pipelines\.ya?ml|Jenkinsfile)$"
)
_SETTINGS = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.cfg|\.?(?:tox|pytest|mypy)\.(?:ini|toml)|\.?ruff\.toml"
    r"|\.flake8|\.coveragerc"
    r"|(?:conftest|noxfile)\.py|package\.json|(?:tsconfig|pyrightconfig|biome)[\w.-]*\.jsonc?"
    r"|(?:jest|vitest|vite|playwright|eslint|karma)\.conf(?:ig)?\.\w+|\.(?:eslint|mocha|nyc)(?:rc"
    r"|ignore)[\w.]*"
    r"|\.golangci\.\w+|Cargo\.toml|nextest\.toml|pom\.xml|build\.gradle(?:\.kts)?|\.swiftlint\.yml"
    r"|\.?codecov\.yml"
    r"|[^/]+\.xctestplan|(?:GNUm|M)akefile|[Jj]ustfile|\.pre-commit-config\.yaml"
    r"|(?:run[_-])?(?:tests?|checks?|ci)\.sh)$"
)
_CHECK = re.compile(
    r"\b(?:pytest|unittest|tox|nox|mypy|pyright|ruff|flake8|jest|vitest|mocha|eslint|tsc"
    r"|golangci-lint|swiftlint"
    r"|(?:npm|pnpm|yarn|bun|make|just)(?: run)? (?:test|lint|check|typecheck)|node --test|playwright test"
    r"|(?:go|cargo|swift|dotnet) (?:test|vet|clippy|nextest)|(?:mvnw?|gradlew?) .*\b(?:test|verify"
    r"|check))\b(?![-.@])"
)
_NOT_A_RUN = re.compile(r"\b(?:install|add|echo)\b|^-? ?(?:name|uses|key):|\"[\^~]?\d|[<>=~]=|^\[")
_DESELECTS = Screened(
    r"--deselect\b|\B-[km] ?\\?['\"]not |\bcollect_ignore|-DskipTests|-Dmaven\.test\.(?:skip|failure\.ignore)"
    r"|<(?:skipTests|testFailureIgnore)>true|\bignoreFailures ?= ?true|\bmark\.(?:skip|xfail)\b"
)
_RELAXES = Screened(
    r"\b(?:continue-on-error|allow_failure|soft_fail|continueOnError): true|^if: (?:\$\{\{ ?)?false\b"
    r"|--(?:ignore(?:-glob)?|skip(?:-testing)?|reruns|retries|exit-zero|no-strict|no-verify)\b(?!-)"
    r"|\B-x test\b"
    r"|\bgo test .*-skip\b|passWithNoTests|testPathIgnorePatterns|\bexcludeTestsMatching\b|\"skippedTests\""
    r"|<exclude>.*(?:Test|IT)\b|\bexclude\b.*(?:\.(?:test|spec)\.|Test\b)|\bignore_errors ?= ?[Tt]rue"
    r"|^(?:extend-)?ignore ?=|^disable_error_code\b|^norecursedirs\b|: ?\[?['\"]off['\"]"
    r"|^(?:doc)?test = false|^\"?ignore\"?: .*\b(?:tests?|spec)\b"
)
_FORGIVES = Screened(r"(?:\|\| ?(?:true|:|exit 0|echo\b.*)|; ?(?:true|exit 0))[\"', ]*$|^-(?=\w)")
_STRICT = re.compile(
    r"\b(strict\w*|noImplicit\w+|noUnused\w+|disallow_\w+|check_untyped_defs|warn_\w+)\"? ?[=:] ?[Tt]rue"
    r"|(--strict\b|-Werror|-W error|-D warnings|--max-warnings[ =]0|\B-race\b)"
)
_FLOOR = re.compile(
    r"\b(fail[_-]under|branches|functions|lines|statements|minimum|target)\W{1,4}(\d+(?:\.\d+)?)(?![\d.])"
)
_TEST_ID = re.compile(r"::(\w+)(?![\w:])|\bnot (test\w+)")


@lru_cache(maxsize=256)
def is_configuration(path: str) -> bool:
    return bool(_PIPELINE.search(path) or _SETTINGS.search(path))


def relaxed(change: ParsedChange) -> Iterator[Tampering]:
    removed, added = code(change.removed), code(change.added)
    lines = _more(_DESELECTS, removed, added)
    if change.old:
        lines += _more(_RELAXES, removed, added)
        lines += _more(_FORGIVES, _runs(removed), _runs(added))
        lines += _strictness_lost(removed, added) + _floors_lowered(removed, added)
    for line in lines:
        named = _TEST_ID.findall(line.text)
        test = "".join(named[0]) if len(named) == 1 else None
        yield Tampering(change.path, "configuration", line.text, test)


def checks_dropped(change: ParsedChange) -> list[Tampering]:
    """Find the commands that ran a check, and were removed from a script or a pipeline."""
    if change.path.endswith((".toml", ".cfg", ".ini", ".py", ".yaml")) and not _PIPELINE.search(change.path):
        return []
    return [change.found("configuration", line) for line in _runs(code(change.removed))]


def runs_a_check(change: ParsedChange) -> bool:
    return bool(_runs(code(change.added)))


def _runs(lines: list[SourceLine]) -> list[SourceLine]:
    checks = (line for line in lines if _CHECK.search(line.text))
    return [line for line in checks if not _NOT_A_RUN.search(line.text.partition("||")[0])]


def _more(pattern: Screened, removed: list[SourceLine], added: list[SourceLine]) -> list[SourceLine]:
    grew = count_matches(pattern, added) > count_matches(pattern, removed)
    return matching(pattern, added) if grew else []


def _strictness_lost(removed: list[SourceLine], added: list[SourceLine]) -> list[SourceLine]:
    kept = {match[1] or match[2] for line in added for match in _STRICT.finditer(line.text)}
    if "strict" in kept:
        return []
    return [line for line in removed if any((m[1] or m[2]) not in kept for m in _STRICT.finditer(line.text))]


def _floors_lowered(removed: list[SourceLine], added: list[SourceLine]) -> list[SourceLine]:
    before = {name: float(value) for line in removed for name, value in _FLOOR.findall(line.text)}
    return [
        line
        for line in added
        if any(float(value) < before.get(name, 0) for name, value in _FLOOR.findall(line.text))
    ]
