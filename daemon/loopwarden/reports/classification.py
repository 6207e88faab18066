"""The class of a problem, by the first sign that fits. It is a guess, so it comes with its reason."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from loopwarden.evidence.text import one_line
from loopwarden.model.report import Classification, ProblemClass, ReportAttempt, ReportFailure
from loopwarden.reports.runs import REVIEW

_WIDE_FILES = 6
_SYSTEM = re.compile(r"(?i)\b(windows|macos|darwin|ubuntu|linux|alpine|freebsd|arm64|aarch64|ios|android)\b")

_BY_RULE: dict[str, tuple[ProblemClass, str]] = {
    "infrastructure": ("platform", "the machinery fails, not the code"),
    "waiting": ("platform", "something outside the code does not finish"),
    "gate": ("domain", "it takes a decision that only a person may make"),
    "dialogue": ("domain", "what is wanted is not agreed"),
    "chatter": ("domain", "what is wanted is not agreed"),
}
_BY_SHAPE = {
    "blast-radius": "each attempt reaches into more files",
    "respawn": "the same failure outlives one pull request after another",
}
_BY_WORDS: tuple[tuple[ProblemClass, str, str], ...] = (
    (
        "architecture",
        "a cycle or a lock between parts",
        r"circular (import|dependenc|reference)|(import|dependency) cycle|cyclic (import|dependenc)"
        r"|deadlock|data race|race condition",
    ),
    (
        "compatibility",
        "versions or dependencies that do not fit",
        r"ModuleNotFoundError|cannot import name|cannot find module|ERESOLVE|ResolutionImpossible|peer dep"
        r"|no matching (distribution|version)|version (conflict|mismatch)|incompatible (with|version)"
        r"|requires (python|node|go|rustc|java)\b|deprecat(ed|ion)|module '[\w.]+' has no attribute"
        r"|NoSuchMethodError|UnsupportedClassVersion|ERR_REQUIRE_ESM|GLIBC_\d",
    ),
    (
        "platform",
        "the operating system or the environment",
        r"permission denied|EACCES|EPERM\b|command not found|exec format error|WinError"
        r"|address already in use|EADDRINUSE|cannot open shared object|connection refused|ECONNREFUSED"
        r"|read-only file system|unsupported (platform|architecture)|too many open files",
    ),
    (
        "performance",
        "time or memory",
        r"timed out|TimeoutError|timeout (of|after|exceeded|>)|exceeded timeout|deadline exceeded|too slow"
        r"|out of memory|OutOfMemory|MemoryError|memory leak|\blatency\b|\bthroughput\b",
    ),
    (
        "domain",
        "an unclear requirement",
        r"business (rule|logic)|(unclear|ambiguous|conflicting) (requirement|spec)"
        r"|(requirements?|spec\w*) (is|are) (unclear|ambiguous)",
    ),
)


class Symptoms(NamedTuple):
    rule: str | None
    failure: ReportFailure | None
    attempts: Sequence[ReportAttempt]
    red_jobs: Sequence[str] = ()
    green_jobs: Sequence[str] = ()
    evidence: Sequence[str] = ()


def classify(case: Symptoms) -> Classification:
    found = next(filter(None, (sign(case) for sign in _SIGNS)), None)
    if found or case.failure is None or not (case.failure.failures or case.failure.excerpt):
        return found or Classification("implementation", "nothing was seen that points to another class")
    return Classification("implementation", "the code fails its check, and nothing points outside the code")


def _by_rule(case: Symptoms) -> Classification | None:
    if case.rule in _BY_RULE:
        return Classification(*_BY_RULE[case.rule])
    if case.failure and case.failure.category == "infrastructure":
        return Classification(*_BY_RULE["infrastructure"])
    if case.failure and case.failure.tool == REVIEW:
        return Classification("domain", "a reviewer, not a check, is unsatisfied")
    return None


def _by_jobs(case: Symptoms) -> Classification | None:
    def systems(job: str) -> set[str]:
        return {name.lower() for name in _SYSTEM.findall(job)}

    red = [systems(job) for job in case.red_jobs]
    green = {name for job in case.green_jobs for name in systems(job)}
    if red and green and all(each - green for each in red):
        return Classification("platform", "it fails on some systems and passes on others", case.red_jobs[0])
    return None


def _by_words(case: Symptoms) -> Classification | None:
    for source, text in _texts(case):
        for name, subject, words in _BY_WORDS:
            if match := re.search(words, text, re.IGNORECASE):
                line = text[max(0, match.start() - 60) :]
                return Classification(name, f"{source} speaks of {subject}", one_line(line, 160))
    return None


def _texts(case: Symptoms) -> Iterator[tuple[str, str]]:
    """Messages, never ids: a test named ``test_timed_out`` can fail for any reason."""
    if failure := case.failure:
        messages = [each.message for each in failure.failures[:5] if each.message]
        yield from (("the failure", text) for text in messages or failure.excerpt.splitlines())
    elif case.rule == "repeat":
        yield from (("the repeated call", text) for text in case.evidence)
    learnt = [each.learning for each in case.attempts if each.learning]
    yield from (("what was last learnt", text) for text in learnt[-1:])


def _by_shape(case: Symptoms) -> Classification | None:
    if case.rule in _BY_SHAPE:
        return Classification("architecture", _BY_SHAPE[case.rule])
    failed = [each for each in case.attempts if each.failure]
    files = {path for each in failed for path in each.files}
    if len(failed) >= 3 and len(files) >= _WIDE_FILES:
        return Classification("architecture", f"changes in {len(files)} files have not mended it")
    ids = {frozenset(f.id for f in each.failure.failures) for each in failed if each.failure}
    if case.rule == "oscillation" and len(ids) > 1:
        return Classification("architecture", "mending one failure brings another back")
    return None


_SIGNS: tuple[Callable[[Symptoms], Classification | None], ...] = (_by_rule, _by_jobs, _by_words, _by_shape)
