"""A loop's status gives the count and the limits that the `edits` rule went by."""

from dataclasses import replace

import pytest
from msgspec.structs import astuple

from loopwarden.model.limits import Limits
from loopwarden.model.status import describe
from tests.support.story import Story


def meters(story):
    return {path: astuple(meter) for path, meter in describe(story.loop).edit_meters.items()}


def edit(story, times, path="cart.py", **fields):
    for _ in range(times):
        story.tell("edit", path=path, **fields)


def test_edits_of_any_kind_are_shown_against_their_own_limit():
    story = Story(stop_any_edits=20)
    for number in range(1, 21):
        story.tell("edit", path="cart.py", old=f"a{number} = 1", new=f"b{number} = 2")
        if number == 10:
            assert meters(story) == {"cart.py": (10, 19, 20, True, False)}
    assert story.loop.standing.summary == "cart.py was edited 20 times with no progress"
    assert meters(story) == {"cart.py": (20, 19, 20, True, False)}


def test_retries_are_shown_while_they_are_nearer_to_their_limit():
    story = Story(stop_any_edits=20)
    edit(story, 4)
    assert meters(story) == {"cart.py": (4, 5, 8, False, False)}


def test_each_file_has_the_limits_of_its_path():
    story, by_path = (
        Story(),
        {"theme.css": Limits(warn_edits=15, stop_edits=30), "notes": Limits(off=["edits"])},
    )
    story.policy = replace(story.policy, overrides={"shop": lambda path: by_path.get(path, Limits())})
    for path, times in [("theme.css", 12), ("notes", 9), ("cart.py", 2)]:
        edit(story, times, path)
    assert story.standing == ("ok", None)
    assert meters(story) == {
        "theme.css": (12, 15, 30, False, False),
        "notes": (9, 5, 8, False, True),
        "cart.py": (2, 5, 8, False, False),
    }


@pytest.mark.parametrize(
    ("limits", "verdict", "meter"),
    [({"stop_edits": 3}, "stop", (3, 3, 3)), ({"warn_edits": 3}, "warn", (3, 3, 8))],
)
def test_a_verdict_by_a_callers_limit_keeps_its_figures(limits, verdict, meter):
    story = Story()
    edit(story, 3, **limits)
    edit(story, 1)
    assert story.standing == (verdict, "edits")
    assert "3 times" in story.loop.standing.summary
    assert meters(story)["cart.py"][:3] == meter


def test_a_reset_starts_the_meter_again_and_a_false_alarm_turns_it_off():
    story = Story()
    edit(story, 8)
    story.tell("reset", reason="read the error first")
    assert meters(story) == {}
    edit(story, 5)
    story.tell("wrong")
    edit(story, 1)
    assert meters(story) == {"cart.py": (1, 5, 8, False, True)}
