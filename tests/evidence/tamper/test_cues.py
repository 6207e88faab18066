"""An edit of ordinary code is read only if it has a cue, so no spelling may lack one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwarden.evidence.tamper.languages import language_of
from loopwarden.evidence.tamper.weakening import _CATCH_ALL, _SLEEP, MASKING_CUES

LANGUAGES = {suffix: language_of(f"a.{suffix}") for suffix in ("py", "ts", "go", "rs", "java", "swift")}
SPELLINGS = {
    f"{suffix}-{name}": (expression, language.cues)
    for suffix, language in LANGUAGES.items()
    for name in ("test", "attribute", "skip", "silence", "discard", "unwrap")
    if (expression := getattr(language, name)).pattern != "(?!)"
} | {"handler": (_CATCH_ALL, MASKING_CUES), "sleep": (_SLEEP, MASKING_CUES)}


@pytest.mark.parametrize(("expression", "cues"), SPELLINGS.values(), ids=SPELLINGS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data())
def test_whatever_a_spelling_matches_has_a_cue(expression, cues, data):
    line = expression.search(data.draw(st.from_regex(expression)))[0]
    assert any(cue in line.lower() for cue in cues)
