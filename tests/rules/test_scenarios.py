import json
from pathlib import Path

import pytest

from tests.support.story import Story

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.jsonl"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_each_outcome_of_a_story_is_as_expected(path):
    story = Story()
    for line, text in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        event = json.loads(text)
        expected = event.pop("expect", {})
        (outcome,) = story.decide([story.admit(event)])
        for field, allowed in expected.items():
            value = getattr(outcome, field)
            assert (bool(value) if field in ("notice", "receipt") else value) in allowed, (
                f"line {line}: {outcome}"
            )
    assert '"expect"' in path.read_text(encoding="utf-8"), "a story must expect something"
    assert all(notice.summary for notice in story.notices)
    assert all(notice.next for notice in story.notices if notice.kind not in ("resolved", "done"))
