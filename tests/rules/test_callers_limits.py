"""LOOP_WARN_THRESHOLD and LOOP_HARD_THRESHOLD, given to `check`."""

import pytest

from loopwarden.rules.edits import standing_under
from tests.support.story import Story


def tracked(times, **own):
    story = Story()
    for _ in range(times):
        story.tell("edit", path="cart.py", source="track", **own)
    return story


def under(story, warn=None, stop=None):
    return standing_under(story.loop, story.policy, warn, stop).verdict


@pytest.mark.parametrize(
    ("edits", "warn", "stop", "verdict"),
    [
        (3, 2, None, "warn"),
        (3, None, 3, "stop"),
        (5, 6, None, "ok"),
        (8, None, 12, "warn"),
        (8, 10, 12, "ok"),
        (8, 10, None, "stop"),
    ],
)
def test_they_take_the_place_of_the_daemons_own(edits, warn, stop, verdict):
    assert under(tracked(edits), warn, stop) == verdict


def test_a_stop_at_the_backstop_stays():
    story = Story(stop_any_edits=20)
    story.test()
    for n in range(30):
        story.tell("edit", path="cart.py", old=f"a{n} = 0", new=f"a{n} = 1", digest=str(n))
    assert (story.standing, under(story, stop=8)) == (("stop", "edits"), "stop")


def test_a_stop_under_an_earlier_callers_limit_stays():
    assert under(tracked(3, warn_edits=2, stop_edits=3), warn=4) == "stop"


def test_a_file_on_which_the_rule_was_called_wrong_stays_quiet():
    story = tracked(8)
    story.tell("wrong")
    for _ in range(8):
        story.tell("edit", path="cart.py", source="track")
    assert under(story, warn=5, stop=8) == "ok"
