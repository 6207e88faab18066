"""A stop needs attempts, a warning first, and a turn in which to act on it."""

import pytest

from tests.support.story import Story, pytest_output

HOOK = {"source": "hook:claude-code", "actor": "claude-code:one"}


def guessing(story, rounds, **fields):
    for _ in range(rounds):
        story.rework(**fields)
        story.run("pytest", pytest_output(["total"]), 1, **fields)
    return story


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("shop/cart.py", "go()\n", "print(cart, {n})\ngo()\n"),
        ("shop/cart.py", "go()\n", "import sys\nprint(\n    cart[{n}],\n    file=sys.stderr,\n)\ngo()\n"),
        ("shop/cart.py", "go()\n", "logger.debug('at {n}')\ngo()\n"),
        ("cart.go", "go()\n", 'fmt.Printf("%v\\n", x{n})\ngo()\n'),
        ("cart.ts", "go();\n", "console.log({n});\ngo();\n"),
        ("shop/cart.py", "go({n})\n", "# Look here.\ngo({n})\n"),
        ("NOTES.md", "a{n}", "b{n}"),
    ],
)
def test_a_change_that_cannot_mend_the_failure_is_no_attempt(path, old, new):
    story = guessing(Story(), 1)
    for n in range(15):
        story.tell("edit", path=path, old=old.format(n=n), new=new.format(n=n))
        story.test("total")
    assert not story.notices


def test_one_trace_replaced_by_the_next_is_no_attempt():
    story = guessing(Story(), 1)
    story.tell("edit", path="cart.py", old="go()\n", new="print(x0)\ngo()\n")
    for n in range(15):
        story.tell("edit", path="cart.py", old=f"print(x{n})", new=f"print(x{n + 1})")
        story.test("total")
    assert not story.notices


def test_a_failure_that_moves_on_to_the_next_file_is_a_sweep():
    story = Story()
    for n in range(20):
        story.tell("edit", path=f"src/view{n}.js", old="getUser()", new="fetchUser()")
        output = f"  ● shows\n\n    TypeError: no getUser\n\n      at show (src/view{n + 1}.js:3:9)\n"
        story.run("npx jest", f"FAIL all.test.js\n{output}Tests:       1 failed, 1 total\n", 1)
    assert not story.notices


def test_new_work_beside_an_older_failure_is_no_attempt_at_it():
    story = Story()
    story.test("legacy")
    for n in range(40):
        story.tell(
            "edit", path="shop/export.py", old=f"def part{n}(): ...", new=f"def part{n}(): go()", after=200
        )
        story.test("legacy")
    assert not story.notices


def test_guesses_in_many_files_are_attempts_if_the_task_is_to_mend_the_failure():
    story = Story()
    story.tell("prompt", text="Get the suite green.")
    story.test("total")
    for n in range(7):
        story.rework(f"part{n}.py")
        story.test("total")
    assert story.standing == ("stop", "same-failure")


def test_a_check_that_the_agent_never_saw_is_no_sighting():
    story = Story()
    for _ in range(12):
        story.rework(**HOOK)
        story.check("total", source="watcher", actor="watcher")
    assert not story.notices
    assert "test_total" in story.tell("claim", text="Done.", **HOOK).receipt


def test_typing_is_not_reworking():
    story, line = Story(), "    return round(price * rate, 2)"
    for n in range(4, len(line), 2):
        story.tell("edit", path="a.py", old=f"{line[:n]}\n", new=f"{line[: n + 2]}\n", source="watcher")
    assert not story.notices


def test_one_test_that_stays_red_in_ever_new_ways_is_warned_of_and_then_stopped():
    story = Story()
    for n in range(12):
        story.rework(f"part{n}.py")
        story.test("total", f"other{n}", value=n)
    assert [(notice.kind, notice.rule) for notice in story.notices] == [
        ("warn", "same-failure"),
        ("stop", "same-failure"),
    ]


def test_no_stop_comes_without_a_warning_under_its_own_rule():
    story = guessing(Story(), 12)
    stop = next(notice for notice in story.notices if notice.kind == "stop")
    assert stop.rule in [notice.rule for notice in story.notices[: story.notices.index(stop)]]


def test_a_stop_waits_for_the_turn_after_the_warning():
    story = Story()
    assert {story.rework(turn="one").verdict for _ in range(12)} == {"ok", "warn"}
    assert story.rework(turn="two").verdict == "stop"


def test_the_calls_of_one_turn_are_one_repeat():
    story = Story()
    for n in range(12):
        story.run(f"./sync {n}", "error: no such host", 1, turn="one")
        story.run("./sync", "error: no such host", 1, turn="one")
    assert not story.notices


@pytest.mark.parametrize(
    ("output", "exit_code"),
    [("Error #{}: access denied", 1), ("failed {} times: no access", 2), ("[{}] no news", 0)],
)
def test_a_counter_that_rises_does_not_make_an_output_new(output, exit_code):
    story = Story()
    for n in range(8):
        story.run("./deploy", output.format(n + 1), exit_code)
    assert story.standing == ("stop", "repeat")


@pytest.mark.parametrize(
    "call",
    [
        lambda s, n: s.run(f"grep -rn 'rate\\|x{n}' .", "a.py:3:rate = 1\nb.py:9:rate = 2"),
        lambda s, n: s.run(f"sed -n {n + 1},40p a.py", "\n".join(f"line {at} of a" for at in range(n, 40))),
        lambda s, n: s.run(f"echo 'Working on part {n}'", f"Working on part {n}"),
        lambda s, n: s.run(f"true # {n}") if n % 2 else s.run(f"printf 'ok {n}'", f"ok {n}"),
        lambda s, n: s.tell("prompt", text="Go on.") and s.tell("turn", tools=0, actor=f"agent-{n}"),
    ],
)
def test_calls_that_show_nothing_new_are_warned_of_and_then_stopped(call):
    story = Story()
    for n in range(24):
        call(story, n)
    assert [(each.kind, each.rule) for each in story.notices] == [
        ("warn", "nothing-new"),
        ("stop", "nothing-new"),
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda s, n: s.tell("tool", name="mcp__page__scroll", input={"by": 500}, output="Scrolled 500 px"),
        lambda s, n: s.tell("tool", name="computer", input={"key": "Down"}, output="Pressed Down"),
        lambda s, n: s.run("xdotool key Next"),
        lambda s, n: s.tell("tool", name="BashOutput", input={"id": 1}, output={"status": "running"}),
        lambda s, n: s.tell("tool", name="write_stdin", input={"chars": ""}, output=""),
        lambda s, n: s.run(f"python -c 'print(f({n}))'", str(n * n + 100)),
        lambda s, n: s.tell("prompt", text=f"What is {n} squared?") and s.tell("turn", tools=0),
        lambda s, n: s.tell("tool", name="Read", input="a.py", output="x = 1", actor=f"helper-{n}"),
    ],
)
def test_actions_waits_and_new_answers_draw_no_word(call):
    story = Story()
    for n in range(30):
        call(story, n)
    assert not story.notices


@pytest.mark.parametrize(("back_and_forth", "first"), [(False, "replan"), (True, "roll back")])
def test_a_rollback_is_offered_first_only_for_a_file_that_went_back_and_forth(back_and_forth, first):
    story = Story()
    for n in range(9):
        old, new = (n % 2, (n + 1) % 2) if back_and_forth else (n, n + 1)
        story.tell("edit", path="a.py", old=f"x = {old}", new=f"x = {new}")
    ways = [line.strip() for line in story.loop.standing.next.splitlines() if line.startswith("  ")]
    assert ways[0].startswith(first)


def test_a_stop_follows_the_work_to_a_new_branch():
    story = guessing(Story(), 9, **HOOK)
    moved = story.tell("intent", loop="shop-again", came_from="shop", path="shop/cart.py", **HOOK)
    assert (moved.verdict, moved.deny) == ("stop", True)
    assert story.standing == ("ok", None)


def test_a_stop_stays_behind_with_work_that_was_stashed():
    story = guessing(Story(), 9, **HOOK)
    story.run("git stash", **HOOK)
    assert not story.tell("intent", loop="other", came_from="shop", path="shop/cart.py", **HOOK).deny
    assert story.standing[0] == "stop"


def test_only_a_prompt_in_the_escalated_session_lifts_the_escalation():
    story = guessing(Story(recoveries=0), 9, **HOOK)
    other = HOOK | {"actor": "claude-code:two"}
    assert story.tell("prompt", text="What time is it?", attended=True, **other).verdict == "escalate"
    assert story.tell("prompt", text="Look at the fixture.", attended=True, **HOOK).verdict == "ok"


def test_under_an_outage_the_check_may_run_again_and_nothing_else():
    story = Story()
    for _ in range(3):
        story.run("npm ci && npm test", "npm error getaddrinfo ENOTFOUND packages.example", 1)
    assert story.standing == ("escalate", "infrastructure")
    assert story.tell("intent", path="a.js").deny
    assert not story.denies("npm ci && npm test")
    assert story.run("npx jest", "Tests:       5 passed, 5 total").verdict == "ok"


def test_a_rule_that_was_called_wrong_stays_quiet_on_that_subject_until_progress():
    story = Story()
    for _ in range(8):
        story.rework()
    assert story.tell("wrong").verdict == "ok"
    assert {story.rework().verdict for _ in range(12)} == {"ok"}
    assert [story.rework("other.py", old=f"x{n}", new=f"x{n + 1}").verdict for n in range(5)][-1] == "warn"
    story.tell("commit", sha="a")
    assert [story.rework().verdict for _ in range(5)][-1] == "warn"
    assert story.loop.wrong == {"edits": 1}
