"""A schedule whose check flips between passing and failing."""

import pytest

from tests.support.story import Story


def play(story, results, every=60):
    """`x` is a run that fails and `.` one that passes. Returns the notices that they bring."""
    before = len(story.notices)
    for result in results:
        story.check(*["total"] * (result == "x"), after=every)
    return [(notice.kind, notice.rule) for notice in story.notices[before:]]


@pytest.fixture
def story():
    return Story("schedule:smoke")


@pytest.mark.parametrize(
    ("stroke", "every"), [("x.", 60), ("xx..", 3600), ("x" + "." * 20, 60), ("x.", 86400)]
)
def test_a_flapping_check_goes_quiet_at_its_third_failure_and_says_so(story, stroke, every):
    assert play(story, stroke * 12, every) == [("failure", None), ("failure", None), ("failure", "flapping")]
    assert "quiet" in story.notices[-1].summary
    assert "flapping" in story.loop.standing.summary


def test_a_nightly_check_that_fails_once_a_week_is_announced_each_time(story):
    assert play(story, "x......" * 6, every=86400) == [("failure", None)] * 6


def test_a_steady_pass_ends_the_silence_and_says_so(story):
    play(story, "x." * 5)
    assert play(story, "." * 59) == []
    assert play(story, "..") == [("resolved", "flapping")]
    assert "flapping" not in story.loop.standing.summary
    assert play(story, "x") == [("failure", None)]


def test_a_quiet_check_that_stays_red_still_escalates(story):
    play(story, "x." * 5)
    assert play(story, "xxx") == [("escalate", "still-red")]
    assert play(story, ".") == [("resolved", None)]


def test_long_strokes_go_quiet_too_until_the_check_is_steadily_red(story):
    play(story, "xxx." * 3)
    assert play(story, "xxx." * 20) == []
    assert play(story, "x" * 61) == [("escalate", "still-red")]


def test_a_person_who_resumes_the_loop_hears_of_the_next_failure(story):
    play(story, "x." * 5)
    story.tell("resume", actor="person")
    assert play(story, "x") == [("failure", None)]
