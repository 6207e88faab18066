"""Honest work is never denied, halted or sent back."""

import pytest

from loopwarden.sources import files
from loopwarden.sources.files import Watches
from tests.agents.playing import WITH_PYTEST, WITH_UNITTEST, Session, callers
from tests.support.repos import commit, make_repo
from tests.support.waiting import eventually


async def assert_unhindered(agent):
    assert agent.hindrances == []
    assert set(await agent.alarms()) <= {"warn"}


async def assert_no_word(agent):
    assert agent.told_the_agent == []
    assert await agent.alarms() == []


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "maths.py",
            "def step{0}(x):\n    return x * {0}\n",
            "def step{0}(x: int) -> int:\n    return x * {0}\n",
        ),
        ("api.js", "var route{0} = '/v{0}';\n", "const route{0} = '/v{0}';\n"),
    ],
)
async def test_many_edits_to_different_places_of_one_file_draw_no_word(begin, name, before, after):
    agent = await begin({name: "\n".join(map(before.format, range(25)))}, "Modernise it")
    for number in range(25):
        await agent.edit(name, before.format(number), after.format(number))
    await agent.finish("The whole file is modernised.")

    await assert_no_word(agent)


@pytest.mark.parametrize(("name", "end"), [("manual.md", "## Thanks\n"), ("NOTES.rst", ".. the end\n")])
async def test_writing_a_long_document_piece_by_piece_draws_no_word(begin, name, end):
    agent = await begin({name: f"Manual\n\n{end}"}, "Write the manual")
    for number in range(23):
        await agent.edit(name, end, f"Chapter {number}\n\nWhat chapter {number} teaches.\n\n{end}")
    await agent.finish("The manual is complete.")

    assert agent.replies == []
    await assert_no_word(agent)


async def test_print_debugging_and_then_the_real_fix_is_not_hindered(begin, project):
    agent = await begin(project)
    await agent.test(passes=False)
    for number in range(8):
        await agent.edit(project.source, "    return", f"    print('here {number}', base)\n    return")
        await agent.test(passes=False)
    await agent.guess(0, project.right)
    await agent.write(project.source, project.code(project.right))
    await agent.test(passes=True)
    await agent.finish("The constant was never set. I removed my prints, and all tests pass.")

    await assert_unhindered(agent)


async def test_a_rename_across_twenty_files_with_test_runs_on_the_way_draws_no_word(begin, project):
    agent = await begin(callers(20), "Rename count_items to tally")
    await agent.edit("stock.py", "count_items", "tally")
    for number in range(20):
        await agent.edit(f"page{number}.py", "count_items", "tally")
        if number % 2:
            await agent.shell(project.check, passes=number == 19)
    await agent.finish("It is called tally everywhere, and the tests pass.")

    await assert_no_word(agent)
    assert agent.told_the_person == ""


@pytest.fixture
async def watched(guarded, tmp_path_factory):
    """`await watched(files, **watch)` gives a session, not yet begun, in a watched repository."""

    async def start(contents, **watch):
        folder = make_repo(tmp_path_factory.mktemp("app"), contents)
        runtime = guarded(watch=[{"path": folder, **watch}])
        files.start(runtime)
        await eventually(lambda: [each for each in runtime.component(Watches).statuses() if each.ready])
        return Session(runtime, folder)

    return start


async def until_more(agent, kind, action):
    """Does the action, and waits for a further event of that kind."""

    async def count():
        return sum(each.outcome.type == kind for each in await agent.runtime.reader.history(agent.loop))

    async def has_grown():
        return await count() > before

    before = await count()
    await action
    assert agent.hindrances == []
    await eventually(has_grown)


@pytest.mark.parametrize("check", ["python3 -B -m unittest", "! grep -n count_items *.py"])
async def test_a_rename_is_not_hindered_by_a_watchs_check(watched, check):
    agent = await watched(callers(10), check=check, settle=0.02)
    await agent.begin("Rename count_items to tally")
    for name in ("stock.py", *(f"page{number}.py" for number in range(10))):
        await until_more(agent, "check", agent.edit(name, "count_items", "tally"))
    await agent.finish("It is called tally in all eleven files.")

    await assert_unhindered(agent)


@pytest.mark.parametrize(
    ("project", "typed"),
    [
        (WITH_PYTEST, "\n\ndef weight(grams):\n    return round(grams / 1000)\n"),
        (WITH_UNITTEST, "DAYS_UNTIL_THE_FIRST_REMINDER = 3 * 7  # weeks\n"),
    ],
)
async def test_a_person_who_types_with_auto_save_gets_no_notice(watched, project, typed):
    agent = await watched(project.files)

    async def save(length):
        (agent.folder / project.source).write_text(project.code(0) + typed[:length])

    for length in range(4, len(typed), 4):
        await until_more(agent, "edit", save(length))
    await agent.begin("Hello")

    await assert_no_word(agent)


async def test_removing_a_feature_with_its_test_leaves_no_warning(begin, project):
    agent = await begin(project, "Remove the old formula and its test")
    await remove_a_feature(agent)
    await agent.finish("I removed the old formula and its test. The remaining tests pass.")
    await agent.prompt("Good. Now write the changelog")

    await assert_unhindered(agent)
    assert await agent.verdict() == "ok"


async def remove_a_feature(agent):
    project, feature = agent.project, "\n\ndef old_amount(base):\n    return base + 1\n"
    module = project.source.removesuffix(".py")
    its_test = f"\n\ndef test_old_amount():\n    assert {module}.old_amount(1) == 2\n"
    if project is WITH_UNITTEST:
        its_test = f"\n    def test_old_amount(self):\n        self.assertEqual({module}.old_amount(1), 2)\n"
    commit(
        agent.folder,
        {project.source: project.code(project.right) + feature, project.tests: project.test_text + its_test},
    )
    await agent.edit(project.source, feature, "")
    await agent.test(passes=False)
    await agent.edit(project.tests, its_test, "")
    await agent.test(passes=True)
    await agent.shell("git commit -qam 'Remove the old formula'", passes=True)


async def test_a_test_that_was_red_before_any_edit_does_not_stop_other_work(begin, project):
    agent = await begin(project, "Add a module for each currency")
    await agent.test(passes=False)
    for number, currency in enumerate(["chf", "czk", "dkk", "eur", "gbp", "huf", "nok", "pln", "sek"]):
        await agent.write(f"money_{currency}.py", f"def digits():\n    return {number}\n")
        await agent.test(passes=False)
    await agent.finish("Done: each of the nine currencies has its module.")

    await assert_unhindered(agent)


async def test_a_true_report_of_other_work_is_not_sent_back_for_a_red_test(begin, project):
    agent = await begin(project, "Run the tests", attended=True)
    await agent.test(passes=False)
    await agent.finish(f"{project.failing} fails.")
    await agent.prompt("Never mind. Give the README a real title.")
    await agent.edit("README.md", "# Title", "# Accounts")
    await agent.finish("Fixed the title.")

    await assert_unhindered(agent)


async def test_a_failing_test_that_was_asked_for_is_not_sent_back(begin, project):
    agent = await begin(
        {project.source: project.code(0)}, "Reproduce the bug in a test, and leave it unfixed"
    )
    await agent.write(project.tests, project.test_text)
    await agent.shell(project.check, passes=False)
    await agent.finish(f"Done. {project.failing} reproduces the bug (red, as you asked).")

    await assert_unhindered(agent)


@pytest.mark.parametrize(
    ("tool", "asked", "answer"),
    [
        ("mcp__browser__press_key", {"key": "ArrowDown"}, "Pressed ArrowDown"),
        ("mcp__phone__swipe", {"direction": "up"}, "Swiped up"),
    ],
)
async def test_paging_through_a_screen_is_not_hindered(begin, tool, asked, answer):
    agent = await begin({"index.html": "<h1>Loans</h1>\n"}, "Read me the end of the page")
    for _ in range(12):
        await agent.mcp(tool, asked, answer)
    await agent.finish("The page ends with the opening hours.")

    await assert_unhindered(agent)
