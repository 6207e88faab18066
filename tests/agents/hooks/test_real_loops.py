"""A real loop is warned and then stopped, and the stop holds until someone deals with it."""

from itertools import pairwise

import pytest

from loopwarden.reports.report import build_report
from tests.agents.playing import WITH_PYTEST, WITH_UNITTEST, Session
from tests.agents.recorded import words_in
from tests.support.repos import commit

GOAL = "Add the surcharge to the amount"


async def retry_until_stopped(agent, versions):
    """Replaces each version of some text by the next, with a failing run after each."""
    await agent.test(passes=False)
    for old, new in pairwise(versions):
        await agent.edit(agent.project.source, old, new)
        await agent.test(passes=False)
        if (await agent.verdict()).halts:
            return


async def one_more_try(agent, number=0):
    return await agent.write(agent.project.source, agent.project.code(500 + number))


async def stopped(begin, project):
    agent = await begin(project, GOAL)
    await retry_until_stopped(agent, [project.line(value) for value in range(15)])
    assert await agent.verdict() == "stop"
    return agent


async def escalated(begin, project):
    agent = await stopped(begin, project)
    for number in range(6):
        await one_more_try(agent, number)
    assert (agent.halted, await agent.verdict()) == (True, "escalate")
    return agent


async def assert_warned_then_stopped(agent):
    alarms = await agent.alarms()
    assert (alarms[0], "stop" in alarms) == ("warn", True)
    assert "WARN" in words_in(agent.told_the_agent[0])


async def test_the_same_failure_after_each_change_to_one_line_is_warned_then_stopped(begin, project):
    agent, formula = await begin(project, GOAL), f"base + {project.constant}"
    await retry_until_stopped(agent, [f"{formula}\n", *(f"{formula} * {n}\n" for n in range(2, 12))])

    await assert_warned_then_stopped(agent)
    assert not await one_more_try(agent)


async def test_flipping_between_two_failures_is_warned_then_stopped(begin, project):
    agent = await begin(project)
    opposite = project.test_text.replace(str(200 + project.right), "200").replace(
        project.failing, "test_free"
    )
    commit(agent.folder, {"test_free.py": opposite})
    await retry_until_stopped(agent, [project.line(0), project.line(project.right)] * 6)

    await assert_warned_then_stopped(agent)
    assert not await one_more_try(agent)


@pytest.mark.parametrize("command", ["python3 seed.py", "cat build/settings.ini"])
async def test_one_failing_command_twelve_times_is_warned_then_stopped(begin, command):
    agent = await begin({"seed.py": "open('missing.sql')\n"}, "Fill the database")
    ran = [await agent.shell(command, passes=False) for _ in range(12)]

    await assert_warned_then_stopped(agent)
    assert not ran[-1]


@pytest.mark.parametrize(
    ("project", "pipe"),
    [
        (WITH_PYTEST, "grep '^E ' | head -1"),
        (WITH_UNITTEST, "tail -1"),
    ],
)
async def test_ten_failing_rounds_behind_a_pipe_get_a_warning(begin, project, pipe):
    agent = await begin(project, GOAL)
    for value in range(10):
        await agent.guess(value, value + 1)
        await agent.shell(f"{project.check} 2>&1 | {pipe}", passes=True)

    assert "WARN" in words_in(agent.told_the_agent[0])


async def test_the_calls_of_one_turn_count_as_one_denial(begin, project):
    agent = await stopped(begin, project)

    assert not any(await agent.together(*(one_more_try(agent, number) for number in range(5))))
    assert (agent.halted, await agent.verdict()) == (False, "stop")


async def test_the_calls_of_a_sessions_first_turn_count_as_one_repeat(begin):
    agent = await begin({"a.txt": ""})
    await agent.together(*(agent.shell("cat b.txt") for _ in range(10)))

    assert await agent.alarms() == []


@pytest.mark.parametrize(
    ("project", "switch"), [(WITH_PYTEST, "git checkout -b again"), (WITH_UNITTEST, "git switch -c try/2")]
)
async def test_a_stop_follows_the_session_to_a_new_branch(begin, project, switch):
    agent = await stopped(begin, project)
    await agent.shell(switch, passes=True)

    assert not await one_more_try(agent)
    assert (await agent.verdict()).halts


async def test_a_prompt_in_another_session_lifts_no_escalation(begin, project):
    agent = await escalated(begin, project)
    await Session(agent.runtime, agent.folder, attended=True).begin("How do I rename a tag?")

    assert await agent.verdict() == "escalate"
    assert await agent.waits_in_the_inbox()


@pytest.mark.parametrize(
    ("project", "retry"), [(WITH_PYTEST, "Try again (4 of 9)"), (WITH_UNITTEST, "go on")]
)
async def test_a_scripts_retry_does_not_replace_the_goal(begin, project, retry):
    agent = await escalated(begin, project)
    await Session(agent.runtime, agent.folder).begin(retry)

    loop = await agent.runtime.reader.loop(agent.loop)
    assert loop.standing.verdict == "escalate"
    assert (await build_report(agent.runtime, loop)).problem.goal == GOAL


async def test_an_outage_halts_nobody_and_a_pass_lifts_it(begin):
    down = "echo 'curl: (6) Could not resolve host: packages.test'; exit 6"
    agent = await begin({"Makefile": f"test:\n\t@test -e ../$(notdir $(CURDIR)).up || {{ {down}; }}\n"})
    for _ in range(3):
        await agent.shell("make test", passes=False)
    assert (await agent.verdict(), agent.halted) == ("escalate", False)

    agent.folder.with_suffix(".up").touch()
    assert await agent.shell("make test", passes=True)
    assert await agent.verdict() == "ok"


async def test_while_observing_agent_and_person_are_told_what_would_happen(begin):
    agent = await begin(WITH_UNITTEST, mode="observe")
    await retry_until_stopped(agent, [WITH_UNITTEST.line(value) for value in range(15)])

    assert await one_more_try(agent)
    told = "\n".join(map(words_in, agent.told_the_agent))
    assert "would" in told.partition("STOP")[2]
    assert "denied" not in told
    assert "Before you" not in told
    (stop,) = (each for each in await agent.runtime.reader.notices() if each.kind == "stop")
    assert stop.next.startswith("loopwarden is only observing")
    assert not any(
        "is denied" in each.outcome.reason for each in await agent.runtime.reader.history(agent.loop)
    )
