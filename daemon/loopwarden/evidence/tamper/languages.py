"""How each language spells a test, an assertion, and the ways around them.

Every expression is searched for in one stripped line of bounded length.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

from loopwarden.evidence.screen import Screen, Screened

_NEVER = r"\0(?!)"
"""Matches nothing. The character lets a screen see that too."""


@dataclass(frozen=True, slots=True)
class SourceLanguage:
    comment: tuple[str, ...]
    signs: Screen
    """Passes any text that declares a test, or has a way around a check."""
    test: Screened
    """Matches the declaration of a test. The last group that matched is the test's name."""
    attribute: Screened
    """Matches an attribute that makes the next function a test, whatever its name."""
    function: Screened
    """Matches the declaration of any function or class, which ends the test before it."""
    skip: Screened
    assertion: Screened
    weak: Screened
    """Matches an assertion that many values satisfy."""
    silence: Screened
    """Matches a directive that silences a linter or a type checker."""
    discard: Screened
    """Matches code that drops an error that would have been raised or returned."""
    unwrap: Screened
    handling: Screened
    """Matches code that handles an error or a missing value, which `discard` or `unwrap` may replace."""


_BOUND = r" [<>]=? | != "
_PYTHON = {
    "test": r"^(?:async )?def (test\w*)\(",
    "function": r"^(?:async def|def|class) (\w+)",
    "skip": r"^@(?:\w+\.)*(?:skip\w*|xfail|expectedFailure|flaky)\b|\bpytest\.(?:skip|xfail)\(|\.skipTest\("
    r"|^raise (?:\w+\.)*SkipTest|\bmark\.(?:skip|skipif|xfail)\b|^__test__ = False",
    "assertion": r"^assert\b|\bassert_?[A-Za-z]\w*\(|\b(?:pytest\.)?(?:raises|warns|expect)\(",
    "weak": r"^assert (?!.*(?:==| is (?:True|False|None)\b))|\bapprox\(|\bis(?:close|instance)\("
    r"|^assert .* or "
    r"|\bassert(?:True|IsNotNone|IsInstance|In|NotEqual|Greater\w*|Less\w*|AlmostEqual)\("
    r"|\b(?:raises|assertRaises)\((?:Base)?Exception\b",
    "silence": r"# ?(?:type: ?ignore|noqa|pyright: ?ignore|pylint: ?disable|mypy: ?ignore-errors"
    r"|ruff: ?noqa)",
    "discard": r"\bsuppress\((?:Base)?(?:Exception|AssertionError)\b",
}
_JAVASCRIPT = {
    "test": r"^(?:Deno\.)?[xf]?(?:it|test)(?:\.\w+)*\( ?(?:'([^']*)'|\"([^\"]*)\"|`([^`]*)`)",
    "function": r"^(?:export )?(?:async )?function (\w+)|^[xf]?(describe|suite|context|(?:before"
    r"|after)\w*)[.(]",
    "skip": r"^(?:it|test|describe|suite|context|Deno\.test)(?:\.\w+)*"
    r"\.(?:skip\w*|todo|only|failing|fails|fixme|ignore)\b|^(?:x(?:it|test|describe)|fit|fdescribe)\("
    r"|\b(?:this|t|ctx|context)\.(?:skip|todo)\(|[{,] ?(?:skip|todo): ?(?:true|['\"])|\bjest\.retryTimes\(",
    "assertion": r"\bexpect(?:\.soft)?\(|\bassert\w*(?:\.\w+)*\(|\.should\b|\bt\.(?:is|not"
    r"|deepEqual|true|truthy)\(|^\)?\.(?:not\.)?to(?:Be|Equal|StrictEqual|Have|Match|Contain|Throw)\w*\(",
    "weak": r"\.(?:toBe(?:Defined|Truthy|Falsy|Greater\w+|Less\w+|CloseTo|InstanceOf|TypeOf)"
    r"|toContain|toMatchObject"
    r"|toHaveBeenCalled|not\.to(?:Be|BeNull|BeUndefined|Equal)|ok|exist|truthy|notEqual|notStrictEqual)\b"
    r"|\bexpect\.any(?:thing)?\(|\.toThrow\(\)|\bexpect\(typeof |\.to\.be\.(?:an?|above|below|closeTo)\("
    r"|\.to\.be\.(?:at\.\w+|within|(?:greater|less)Than)\(|^assert\((?!.*==)|^expect\([^()]*(?:\(\))?\);?$"
    r"|^expect\([^=]* (?:[<>]=?|!==?) .*\.toBe\(true\)",
    "silence": r"@ts-(?:ignore|nocheck|expect-error)|eslint-disable|biome-ignore| as any\b",
    "discard": r"\.catch\(\(?\w*\)? ?=> ?(?:\{ ?\}|null|undefined)\)",
    "unwrap": r"(?<=[\w)\]])!(?=[.;,)\[]|$)",
    "handling": r"\?\.|\?\?",
}
_GO = {
    "test": r"^func (?:\([^)]*\) )?((?:Test|Fuzz|Example)\w*)\(",
    "function": r"^func (?:\([^)]*\) )?(\w+)",
    "skip": r"\b(?:[tb]|tb|T\(\))\.Skip(?:f|Now)?\(|^//go:build ignore",
    "assertion": r"^if (?!err\b).*(?: != | [<>]=? |![\w.]+\()"
    r"|\bt\.(?:Error|Fatal|Fail)\w*\(|\b(?:assert|require)\.\w+\(",
    "weak": r"^if (?!.* != ).* [<>]=? |\b(\w+) != \S+ && \1 != "
    r"|\.(?:NotNil|NotEmpty|NotZero|NotEqual|True|Contains|Greater\w*|Less\w*|InDelta|InEpsilon|IsType)\(",
    "silence": r"// ?(?:nolint|lint:ignore)",
    "discard": r"^_ = |, _ :?= |\brecover\(\)",
    "handling": r"\berr (?:!= nil|:?= )",
}
_RUST = {
    "attribute": r"^#\[(?:\w+::)*(?:test|rstest|test_case)\b",
    "function": r"^(?:pub(?:\(\w+\))? )?(?:async )?(?:fn|mod) (\w+)",
    "skip": r"^#\[(?:ignore|should_panic|cfg\(any\(\)\)|cfg_attr\(.*\bignore\b)",
    "assertion": r"\bassert\w*!\(",
    "weak": r"\bassert!\((?!.*==)|\bassert_ne!\(",
    "silence": r"^#!?\[allow\(",
    "discard": r"^let _ = |\.ok\(\);|\.unwrap_or_default\(\)",
    "unwrap": r"\.unwrap(?:_unchecked)?\(\)",
    "handling": r"\?[;.)]|\?$|^(?:if let|let) (?:Some|Ok|Err)\(|\bErr\(\w+\) =>|\bNone =>",
}
_JAVA = {
    "test": r"^public void (test\w*)\(",
    "attribute": r"^@(?:[\w.]+\.)?(?:Test|ParameterizedTest|RepeatedTest)\b",
    "function": r"\b(?:void|fun|class) (\w+)",
    "skip": r"^@(?:[\w.]+\.)?(?:Disabled\w*|Ignore)\b|\bassume(?:True\(false|False\(true)"
    r"|^@Test\(.*enabled ?= ?false",
    "assertion": r"\bassert[A-Z]\w*\(|^assert |^verify\(|^\.is[A-Z]\w*\(",
    "weak": r"\bassert(?:NotNull|NotEquals|InstanceOf|DoesNotThrow)\("
    rf"|\bassertTrue\((?!.*(?:==|\.equals\())|{_BOUND}"
    r"|\.is(?:NotNull|NotEmpty|Greater\w+|Less\w+|CloseTo|InstanceOf|Positive|Between|NotEqualTo|NotZero)\("
    r"|\bassertEquals\([\d.]+, [^,]+, [1-9][\d.]*\)|\bassertThrows\((?:Exception|Throwable)\.",
    "silence": r"^@SuppressWarnings\(",
}
_SWIFT = {
    "test": r"^(?:@\w+ )*func (test\w*)\(",
    "attribute": r"^@Test\b",
    "function": r"\b(?:func|class|struct) (\w+)",
    "skip": r"\bXCTSkip\w*\(|\bXCTExpectFailure\b|\bwithKnownIssue\b|^@(?:Test|Suite)\(.*\.disabled\b",
    "assertion": r"\bXCT(?:Assert\w*|Fail)\(|#(?:expect|require)\(",
    "weak": r"\bXCTAssert(?:NotNil|NotEqual|Greater\w+|Less\w+)\(|(?:\bXCTAssert(?:True)?|#expect)\((?!.*==)"
    r"|\baccuracy:",
    "silence": r"// ?swiftlint:disable",
    "discard": r"\btry\?",
    "unwrap": r"(?<=[\w)\]])!(?=[ .,)\[]|$)",
    "handling": r"\b(?:guard|if) (?:let|var) |\btry |\bas\? |\?\.|\?\?",
}
_SPELLINGS = {
    "py": _PYTHON,
    **dict.fromkeys(("js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"), _JAVASCRIPT),
    "go": _GO,
    "rs": _RUST,
    **dict.fromkeys(("java", "kt"), _JAVA),
    "swift": _SWIFT,
}
_EXPRESSIONS = [name for name in SourceLanguage.__annotations__ if name not in ("comment", "signs")]
_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|Tests|__tests__|specs?|e2e)/|(?:^|/)(?:test_[^/]*|tests?|conftest)\.\w+$"
    r"|(?:[._-](?:tests?|spec)|Tests?|IT)\.\w+$"
)
_RUN_BY_NAME = re.compile(r"(?:^|/)(?:test_[^/]*|tests)\.py$|(?:_test|[._-](?:test|spec)|Tests?|IT)\.\w+$")


def language_of(path: str) -> SourceLanguage | None:
    suffix = path.rpartition(".")[2]
    return _compiled(suffix) if suffix in _SPELLINGS else None


@lru_cache(maxsize=256)
def holds_tests(path: str) -> bool:
    """True if the path is where tests and their support files are kept."""
    return _TEST_FILE.search(path) is not None


def is_run_by_name(path: str) -> bool:
    """True if a test runner picks the file up because of its name."""
    return language_of(path) is not None and _RUN_BY_NAME.search(path) is not None


@cache
def _compiled(suffix: str) -> SourceLanguage:
    spelling = _SPELLINGS[suffix]
    comment = ("#",) if spelling is _PYTHON else ("//", "/*", "* ", "*/")
    expressions = {name: Screened(spelling.get(name, _NEVER)) for name in _EXPRESSIONS}
    signs = Screen(
        expressions[name] for name in ("test", "attribute", "skip", "silence", "discard", "unwrap")
    )
    return SourceLanguage(comment, signs, **expressions)
