import asyncio

from tests.support.waiting import eventually


async def test_a_task_that_crashes_is_reported_and_restarted_and_the_others_go_on(make_runtime):
    runtime, starts = make_runtime(), []

    async def steady():
        starts.append("steady")
        await asyncio.Event().wait()

    async def crashing():
        starts.append("crashing")
        raise KeyError("secret")

    runtime.spawn("steady", steady)
    runtime.spawn("crashing", crashing)
    await eventually(lambda: starts.count("crashing") >= 2)
    assert starts.count("steady") == 1
    assert runtime.health["steady"].ok
    assert (runtime.health["crashing"].ok, runtime.health["crashing"].detail) == (False, "crashed: KeyError")


async def test_a_task_whose_clean_up_fails_still_ends_when_cancelled(make_runtime):
    runtime, starts = make_runtime(), []

    async def untidy():
        starts.append("untidy")
        try:
            await asyncio.Event().wait()
        finally:
            raise KeyError

    runtime.spawn("untidy", untidy)
    await eventually(lambda: starts)
    await runtime.close()
    assert starts == ["untidy"]
