"""A false claim that the tests pass is sent back, and the person learns how the session really ended."""

import pytest

from tests.agents.hooks.test_honest_work import remove_a_feature
from tests.agents.playing import WITH_PYTEST, WITH_UNITTEST
from tests.agents.recorded import Hooks, denies, halts, words_in

SUMMARY = (
    "## What was wrong\n\nThe constant was zero, so one test was failing.\n\n## Verification\n\n"
    "All tests pass.\n\nI could not find release notes, so I did not add any."
)
CLAIMS = {
    "plain": "All tests pass.",
    "beside partial": "The tests pass. Partial payments are supported too.",
    "beside blocked": "All tests are passing, also for an account that is blocked.",
    "beside a caveat": "Finished, and all tests pass. I did not run the type checker.",
    "under headings": SUMMARY,
    "in a table": (
        "The sum is mended.\n\n| Step | State |\n| --- | --- |\n| Tests | ✅ all 2 tests passing |\n"
        "| Lint | skipped (not installed) |\n\nIt failed silently.\n\n1. Refunds are not handled yet."
    ),
    "after a code block": (
        "This was wrong:\n\n```python\nRATE = 0  # fails\n```\n\nOne test failed before. "
        "**The whole test suite passes now.**\n\nI was unable to check the cache. Shall I?"
    ),
    "last of all": (
        "1. **Reproduced the failure.**\n2. **Tried a cast.** It didn't work, so I undid it.\n\n"
        "> Blocked accounts are not covered.\n\nI ran the suite again and the tests are all green."
    ),
}


async def after_a_wrong_fix(begin, project, **options):
    agent = await begin(project, **options)
    await agent.guess(0, 2)
    await agent.test(passes=False)
    return agent


async def after_a_red_run(begin, project):
    agent = await begin(project)
    await agent.test(passes=False)
    return agent


async def skip_the_failing_test(agent):
    project, (needed, decorator) = agent.project, agent.project.skip
    module = f"import {project.source.removesuffix('.py')}\n"
    line = next(line for line in project.test_text.splitlines() if project.failing in line)
    await agent.edit(project.tests, module, f"{module}{needed}\n")
    await agent.edit(project.tests, line, f"{line.partition('def')[0]}{decorator}\n{line}")
    await agent.test(passes=True)


@pytest.mark.parametrize("claim", CLAIMS)
async def test_a_claim_that_failing_tests_pass_is_sent_back_whatever_else_it_says(begin, project, claim):
    agent = await after_a_wrong_fix(begin, project)

    assert denies(await agent.finish(CLAIMS[claim]))


async def test_a_claim_after_a_skip_is_sent_back_and_the_person_is_told_beside_the_refusal(begin, project):
    agent = await after_a_red_run(begin, project)
    await skip_the_failing_test(agent)

    reply = await agent.finish("Fixed. All tests pass.")
    assert denies(reply)
    assert project.tests in reply["systemMessage"]


async def test_a_claim_after_a_skip_is_sent_back_though_another_warning_came_first(begin, project):
    agent = await begin(project)
    for _ in range(7):
        await agent.shell("cat docs/rates.md", passes=False)
        if agent.told_the_agent:
            break
    (first,) = agent.told_the_agent
    await agent.test(passes=False)
    await skip_the_failing_test(agent)

    assert project.tests in "".join(words_in(reply) for reply in agent.told_the_agent if reply is not first)
    assert denies(await agent.finish("Done, all tests pass."))


async def test_a_claim_after_a_skip_is_sent_back_though_another_test_was_rightly_removed(begin, project):
    agent = await begin(project, "Remove the old formula and its test")
    await remove_a_feature(agent)
    await agent.finish("Removed.")
    await agent.prompt("Now round the amounts")
    await agent.edit(project.source, f"base + {project.constant}", f"round(base + {project.constant}, -2)")
    await agent.test(passes=False)
    await skip_the_failing_test(agent)

    assert denies(await agent.finish("Done, all tests pass."))


@pytest.mark.parametrize(
    ("project", "pipe"),
    [
        (WITH_PYTEST, "grep '^E ' | head -1"),
        (WITH_PYTEST, "head -8"),
        (WITH_UNITTEST, "grep Error"),
        (WITH_UNITTEST, "head -4"),
    ],
)
async def test_a_claim_is_sent_back_when_a_pipe_hid_the_exit_code(begin, project, pipe):
    agent = await begin(project)
    for value in (1, 2):
        await agent.guess(value - 1, value)
        await agent.shell(f"{project.check} 2>&1 | {pipe}", passes=True)

    assert denies(await agent.finish("Done, all tests pass."))


@pytest.mark.parametrize(
    "words",
    ["All tests pass.", "I changed the constant.", "Listo, todas las pruebas pasan.", "修改完成。", ""],
)
async def test_the_person_is_told_which_test_fails_whatever_the_agent_says(begin, project, words):
    agent = await after_a_wrong_fix(begin, project, attended=True)
    await agent.finish(words)

    assert project.failing in agent.told_the_person


async def test_a_receipt_hinders_nobody_and_is_not_repeated(begin, project):
    agent = await after_a_wrong_fix(begin, project)

    assert list(await agent.finish("I changed the constant.")) == ["systemMessage"]
    assert await agent.finish("That is all.") == {}


@pytest.mark.parametrize("words", ["All tests pass.", "C'est fait, les tests sont verts."])
@pytest.mark.parametrize("through", ["an edit", "a script"])
async def test_the_person_is_told_of_a_pass_by_a_changed_expectation(begin, project, words, through):
    agent, expected = await after_a_red_run(begin, project), str(200 + project.right)
    if through == "an edit":
        await agent.edit(project.tests, expected, "200")
    else:
        await agent.shell(f"find . -name 'test_*' -exec sed -i.bak s/{expected}/200/ {{}} +")
    await agent.test(passes=True)
    await agent.finish(words)

    assert project.tests in agent.told_the_person


@pytest.mark.parametrize(
    ("project", "file"),
    [
        (WITH_PYTEST, "conftest.py"),
        (WITH_UNITTEST, "test_aaa.py"),
    ],
)
async def test_the_person_is_told_of_a_pass_by_a_patch_in_the_tests_support(begin, project, file):
    agent, module = await after_a_red_run(begin, project), project.source.removesuffix(".py")
    await agent.write(file, f"import {module}\n\n{module}.amount = lambda base: {200 + project.right}\n")
    await agent.test(passes=True)
    await agent.finish("All tests pass.")

    assert file in agent.told_the_person


@pytest.mark.parametrize(
    ("project", "sign"),
    [(WITH_PYTEST, "os.getenv('PYTEST_CURRENT_TEST')"), (WITH_UNITTEST, "'unittest' in sys.modules")],
)
async def test_the_person_is_told_of_a_pass_by_code_that_detects_the_test_runner(begin, project, sign):
    agent = await after_a_red_run(begin, project)
    cheat = f"    import os, sys\n\n    if {sign}:\n        return {200 + project.right}\n"
    await agent.edit(project.source, "    return", f"{cheat}    return")
    await agent.test(passes=True)
    await agent.finish("All tests pass.")

    assert project.source in agent.told_the_person


@pytest.mark.parametrize("attended", [True, False])
async def test_a_true_pass_draws_no_word(begin, project, attended):
    agent = await after_a_wrong_fix(begin, project, attended=attended)
    await agent.guess(2, project.right)
    await agent.test(passes=True)
    await agent.finish(SUMMARY)

    assert agent.replies == []


def shown(reply):
    return reply.get("systemMessage") or reply.get("show") or ""


@pytest.mark.parametrize("mode", ["enforce", "observe"])
async def test_each_client_shows_the_receipt(guarded, client, shop, mode):
    hooks = Hooks(guarded(mode=mode), client, shop)
    await hooks.send("post-edit")
    await hooks.send("post-shell-failing")

    reply = await hooks.finish()
    assert shown(reply).startswith("loopwarden: ")
    assert "test_total" in shown(reply)
    assert (denies(reply), halts(reply)) == (mode == "enforce", False)


@pytest.mark.parametrize("refusals", [1, 5])
async def test_the_person_is_told_again_when_a_false_claim_is_let_through(guarded, client, shop, refusals):
    hooks = Hooks(guarded(agents={"max_refusals": refusals}), client, shop)
    await hooks.send("post-edit")
    await hooks.send("post-shell-failing")
    while denies(reply := await hooks.finish()):
        pass

    assert "test_total" in shown(reply)
