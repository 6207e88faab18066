"""A screen only saves work: it never rules out a pattern that matches."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwarden.evidence import calls
from loopwarden.evidence.reduce import reduce
from loopwarden.evidence.screen import Screen, Screened
from loopwarden.model.events import Claim, Command, Edit, Tool
from tests.evidence import test_claims, test_noise

LETTERS = "aAiksK1 \n?_.é٣İſ\u212a\xa0\x1c😀\ud800"
SIGNS = r". \w \W \d \D \s \S \b \B ^ $ \A \Z [a-k] [^a] [^\s?] [^\W\d] [^é] [é-ſ] [\d_] (?<!a) (?<=\w)"
ATOMS = [*map(re.escape, LETTERS), *SIGNS.split()]
REPEATS = ["*", "+", "?", "*?", "++", "{2}", "{0}", "{2,3}", "{17,}"]
GROUPS = ["(?:%s)", "(?i:%s)", "(?-i:%s)", "(?s:%s)", "(?>%s)", "(?=%s)", "(?!%s)", r"(%s)\1"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map("".join),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, inner, st.sampled_from(REPEATS)),
        st.builds(str.__mod__, st.sampled_from(GROUPS), inner),
    ),
    max_leaves=5,
)
SHORT_TEXTS = ["", *LETTERS, *(first + second for first in LETTERS for second in LETTERS), "a" * 18]


@settings(max_examples=600, deadline=None, derandomize=True)
@given(PATTERNS, st.sampled_from([0, re.I, re.M, re.A, re.I | re.A]), st.lists(st.text(LETTERS, max_size=6)))
def test_a_pattern_that_matches_is_never_ruled_out(pattern, flags, texts):
    try:
        compiled = re.compile(pattern, flags)
    except re.error:  # a back-reference to a group that is still open
        return
    screened = Screened(pattern, flags)
    matching = [text for text in (*SHORT_TEXTS, *texts) if compiled.search(text)]
    assert [text for text in matching if not screened.may_match(text)] == []
    assert [text for text in matching if not screened.may_match(f"x{text}x")] == []


def test_patterns_that_cannot_match_are_ruled_out():
    screen = Screen([r"(?i)\bfail(?:ed)?\b", r"\d+(?= ago)", r"(?<!no )error", "通过"])
    assert list(screen.passing("all is well, since 12 runs")) == []
    assert sorted(screen.passing("FAILED 3 ago")) == [0, 1]
    assert list(screen.passing("测试通过")) == [3]


def test_what_passes_the_screen_is_still_matched_exactly():
    pattern = Screened(r"(?<!no )error")
    assert pattern.may_match("no error")
    assert pattern.search("no error") is None
    assert pattern.search("an error, no error", 5) is None
    assert pattern.sub("fault", "an error, no error") == "an fault, no error"
    assert [found.start() for found in pattern.finditer("error error")] == [0, 6]


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)


def sample_events():
    outputs = [file.read_text(errors="replace") for file in Path(__file__).parent.rglob("samples/**/*.txt")]
    for text in [*outputs, *strings_in(test_noise.SAME)]:
        yield Command(loop="shop", command="make test | cat", output=text)
        yield Tool(loop="shop", name="BashOutput", output=text)
        yield Edit(loop="shop", path="tests/test_cart.py", new=text)
    for test in vars(test_claims).values():
        for mark in getattr(test, "pytestmark", ()):
            yield from (Claim(loop="shop", text=text) for text in strings_in(mark.args[1:]))


def test_every_sample_reads_the_same_with_no_screen(monkeypatch: pytest.MonkeyPatch):
    events = list(sample_events())
    screened = list(map(reduce, events))
    calls.stable_text.cache_clear()
    every = property(lambda screen: lambda text: list(range(len(screen._patterns))))
    monkeypatch.setattr(Screen, "_match", every)
    assert sum(isinstance(event, Claim) for event in events) > 100
    assert sum(isinstance(event, Command) for event in events) > 100
    assert list(map(reduce, events)) == screened
