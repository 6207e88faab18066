import time

import pytest

from tests.golden.recording import RECORDED, STORIES, TIME_ZONE, record


@pytest.fixture
def fixed_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", TIME_ZONE)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("fixed_time_zone")
@pytest.mark.parametrize("story", STORIES, ids=lambda path: path.stem)
async def test_a_story_reads_as_it_was_recorded(story, tmp_path):
    recorded = (RECORDED / f"{story.stem}.txt").read_bytes().decode()
    assert await record(story, tmp_path) == recorded, "if the change is intended, run `make golden`"


def test_each_story_has_a_recording_and_no_recording_is_left_over():
    assert {path.stem for path in RECORDED.iterdir()} == {path.stem for path in STORIES}
