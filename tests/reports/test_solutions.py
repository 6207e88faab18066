import pytest

from loopwarden.engine.inbox import Inbox
from loopwarden.errors import BadInput
from loopwarden.reports.component import variables_of
from loopwarden.reports.solutions import Solutions, SolveRequest, solve
from tests.support.waiting import eventually


async def solved(work, **more):
    await work.test("total")
    await work.rework()
    await work.test()
    await work.rework("README.md")
    return await solve(work.runtime, await work.loop(), SolveRequest(solution="Round once", **more))


async def test_a_solution_is_offered_when_its_failure_comes_back_in_any_loop(begin):
    work = begin()
    assert (await solved(work, why="Each tuned the rate")).solution.confirmed
    other = work.beside("blog")
    await other.stall()
    (notice,) = await eventually(other.feedback)
    assert notice.evidence == ["Solution: Round once\nWhy earlier attempts failed: Each tuned the rate"]
    assert [each.likeness for each in (await other.package()).seen_before] == ["the same failure"]


@pytest.mark.parametrize(("test", "likenesses"), [("total", ["the same test or diagnostic"]), ("tax", [])])
async def test_only_a_like_failure_is_offered_it(begin, test, likenesses):
    work = begin(serving=False)
    await solved(work)
    await work.check(test, value=7)
    assert [each.likeness for each in (await work.package()).seen_before] == likenesses


async def test_solving_twice_replaces_the_solution_and_repeats_no_follow_up(begin):
    work = begin(serving=False)
    await work.stall()
    assert (await variables_of(work.runtime, await work.loop()))["SOLUTION_FOUND"] == "false"
    for text in ("Round", "Round once"):
        found = await solve(
            work.runtime, await work.loop(), SolveRequest(solution=text, follow_ups=["Add a test"])
        )
    assert (found.verdict, found.solution.confirmed) == ("stop", False)
    assert [each.text for each in await Solutions(work.runtime).all()] == ["Round once"]
    assert [(each.kind, each.summary) for each in await Inbox(work.runtime.store).waiting()] == [
        ("follow-up", "Add a test")
    ]
    assert (await variables_of(work.runtime, await work.loop()))["SOLUTION_FOUND"] == "true"


async def test_an_empty_solution_is_refused_and_a_secret_is_masked(begin):
    work = begin(serving=False)
    await work.stall()
    with pytest.raises(BadInput, match="`solution` is empty"):
        await solve(work.runtime, await work.loop(), SolveRequest(solution=" "))
    token = "ghp_" + "a1B2" * 9
    found = await solve(work.runtime, await work.loop(), SolveRequest(solution=f"Use {token}"))
    assert token not in found.solution.text
