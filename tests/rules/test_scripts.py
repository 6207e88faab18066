"""Agents that work by a reproduction script, often with no exit codes and inside a talkative harness."""

import pytest

from tests.support.story import Story

FRAMES = [
    "{}",
    "{}\n(Open file: /shop/cart.py)\n(Current directory: /shop)\nbash-$",
    "OBSERVATION:\n{}\n[Current working directory: /shop]\n[Python interpreter: /bin/python]",
]
TRACEBACK = 'Traceback (most recent call last):\n  File "/shop/cart.py", line 3, in total\n    go()\n'
LINT = "Your proposed edit has introduced new syntax error(s).\n- E999 {}\n[File: /a.py (9 lines total)]"


def rounds(outputs, command="python reproduce.py", between=None):
    story = Story()
    for n, output in enumerate(outputs):
        story.run(command, output, None)
        if between:
            between(story)
        story.rework(path=f"part{n % 3}.py")
    return story


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    "output",
    [
        "total: 41",
        "total: 41\nScript completed successfully, no errors.",
        TRACEBACK + "shop.Refused: the rows differ\n" + "row\n" * 8,
    ],
)
def test_a_reproduction_that_no_change_moves_is_stopped(frame, output):
    assert rounds([frame.format(output)] * 8).standing == ("stop", "same-failure")


@pytest.mark.parametrize(
    ("command", "outputs"),
    [
        ("python reproduce.py", [f"total: {n}" for n in range(10)]),
        ("python reproduce.py", ["SUCCESS: the total is 42"] * 10),
        ("python reproduce.py", ["Script completed successfully, no errors."] * 10),
        ("python app.py test.py", ["total: 42"] * 10),
    ],
)
def test_output_that_moves_or_is_right_is_no_loop(command, outputs):
    assert not rounds(outputs, command).notices


def test_mending_ones_own_crash_is_no_progress_if_the_old_output_returns():
    assert rounds(["total: 41", TRACEBACK + "NameError: rate"] * 8).standing == ("stop", "same-failure")


def test_a_suite_that_always_passed_does_not_excuse_a_failing_script():
    story = rounds([TRACEBACK + "KeyError: 'tax'"] * 10, between=Story.test)
    assert story.standing == ("stop", "same-failure")


def test_a_failing_script_that_is_left_behind_holds_nothing_up():
    story = rounds([TRACEBACK + "KeyError: 'tax'"] * 2)
    for _ in range(25):
        story.rework()
        story.test()
    assert not story.notices


def test_an_exit_code_that_is_only_told_in_words_counts():
    story = Story()
    for n in range(8):
        story.run(f"./sync {n}", "out of order\n[The command completed with exit code 3.]", None)
    assert story.standing == ("stop", "repeat")


@pytest.mark.parametrize(
    "miss",
    [
        lambda s, n: s.run(f"edit {n}:{n}\nrm = {n}\nend_of_edit", LINT.format(n), None),
        lambda s, n: s.run(f"patch a.py <<EOF\n+{n}\nEOF", f"patching file a.py\nHunk #1 FAILED at {n}.", 1),
        lambda s, n: s.tell(
            "tool", name="str_replace_editor", output=f"ERROR:\nNo replacement was performed, {n}"
        ),
    ],
)
def test_edits_that_do_not_apply_are_known_by_their_answer(miss):
    story = Story()
    for n in range(8):
        miss(story, n)
    assert story.standing == ("stop", "repeat")


def test_an_editors_command_edits_the_file_that_it_shows():
    story = Story()
    story.test("total")
    story.run(
        "edit 3:3\npytest = 1\nend_of_edit", "[File: /shop/cart.py (9 lines total)]\n3:pytest = 1", None
    )
    assert story.loop.episode.edits == {"/shop/cart.py": 1}


def test_edits_that_do_not_apply_reach_the_backstop():
    story = Story(stop_any_edits=20, stop_troubled_edits=14)
    assert [story.rework(ok=n % 5 == 0).verdict for n in range(20)].index("stop") + 1 == 14
    assert story.standing == ("stop", "edits")


@pytest.mark.parametrize(("failures", "stop"), [(4, 20), (5, 14)])
def test_the_backstop_comes_sooner_among_many_failures(failures, stop):
    story, verdicts = Story(stop_any_edits=20, stop_troubled_edits=14), []
    for n in range(20):
        if n < failures:
            story.test("total", value=n)
        verdicts.append(story.rework().verdict)
    assert verdicts.index("stop") + 1 == stop
