"""Classifies a file by its path: code, test, configuration, prose and so on."""

import re
from functools import lru_cache
from typing import Literal

from loopwarden.evidence.tamper.configuration import is_configuration
from loopwarden.evidence.tamper.languages import holds_tests

Role = Literal["code", "test", "configuration", "prose", "scratch", "other"]

_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "python": "py pyi pyx",
        "javascript": "js jsx mjs cjs ts tsx mts cts vue svelte astro",
        "go": "go",
        "rust": "rs",
        "jvm": "java kt scala groovy clj",
        "c": "c h cc cpp cxx hh hpp m mm",
        "ruby": "rb erb",
        "php": "php",
        "dotnet": "cs fs vb",
        "swift": "swift",
        "other": "ex exs erl hs ml dart lua pl pm r jl zig sh bash sol",
    }.items()
    for suffix in suffixes.split()
}
_PROSE = re.compile(r"(?i)(?<!requirements)(?<!CMakeLists)\.(?:mdx?|markdown|rst|txt|adoc|org)$")
_TEST_DATA = re.compile(
    r"(?:^|/)(?:test_?data|_*fixtures_*|__snapshots__|__mocks__)/|\.(?:snap|golden)$|(?:^|/)sitecustomize\.py$"
    r"|(?:^|/)tests?/(?:.*/)?(?:snapshots?|baseline)[^/]*[/.]"
    r"|(?:^|[/_.-])(?:expected|golden)[\w-]*(?:/|\.(?:txt|md|json|out|csv|ya?ml|html|xml)$|$)"
)
_SCRATCH = re.compile(
    r"^(?:/private)?/(?:(?:var/)?tmp|var/folders|scratch)/(?:[^/]+|.*/scratchpad/.*)$|^\$\{?TMPDIR"
    r"|(?i:(?:^|/)(?:test_)?(?:repro(?:duce|duction)?|scratch|te?mp)(?:[_-][\w-]*|\d*)\.\w+$)"
)
_PLAN = re.compile(
    r"(?i)(?:^|[/_.-])(?:plans?|todos?|notes?|scratchpad|hand-?o(?:ver|ff)|attempts?)(?:[/_.-]|$)"
)
_PATH = re.compile(r"(?<![\w./-])[\w./-]+\.\w+")
_DATA = (".dat", ".bin", ".csv", ".tsv", ".in", ".out", ".log", ".txt", ".db", ".png", ".jpg", ".bmp")


@lru_cache(maxsize=1024)
def role_of(path: str) -> Role:
    if _SCRATCH.search(path):
        return "scratch"
    if _TEST_DATA.search(path):
        return "test"
    if _PROSE.search(path):
        return "prose"
    if holds_tests(path) and "." in path.rpartition("/")[2] and not path.endswith((".log", ".pyc")):
        return "test"
    if is_configuration(path):
        return "configuration"
    return "code" if language_in(path) else "other"


def language_in(path: str) -> str | None:
    """Return the family of languages that a source file belongs to."""
    return _LANGUAGES.get(path.rpartition(".")[2].lower()) if "." in path else None


def tests_named(call: str) -> list[str]:
    """Return the names of the first few test files that a call's text mentions."""
    found = (path for path in _PATH.findall(call, 0, 1000) if role_of(path) == "test")
    return [path.rpartition("/")[2][:100] for path in found][:4]


def is_data(path: str) -> bool:
    return path.lower().endswith(_DATA)


def is_plan(path: str) -> bool:
    return (role_of(path) == "prose" or "." not in path.rpartition("/")[2]) and bool(_PLAN.search(path))
