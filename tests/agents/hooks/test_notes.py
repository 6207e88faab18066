"""What a person says with an answer reaches a hooked agent once, as their words and not as a quotation."""

import json

import pytest

from loopwarden.engine.inbox import Answer, Inbox
from loopwarden.model.events import Attempt, Open
from tests.agents.playing import WITH_UNITTEST, Session
from tests.support.waiting import eventually

NOTE = "The fine is in the tariff. " * 20 + "It is 90."


@pytest.mark.parametrize("action", ["resume", "wrong"])
@pytest.mark.parametrize("is_new", [False, True], ids=["same session", "new session"])
async def test_a_note_reaches_the_agent_that_goes_on(begin, action, is_new):
    session = await begin(WITH_UNITTEST)
    runtime, (loop,) = session.runtime, [each.name async for each in session.runtime.reader.loops()]
    await runtime.engine.submit(*[Attempt(loop=loop, approach="guess", result="fail")] * 3)
    await session.guess(0, 1)
    assert session.halted

    await Inbox(runtime.store).act_on_loop(runtime.engine, loop, Answer(action=action, reason=NOTE), "cli")

    await eventually(lambda: _is_posted(runtime, loop))
    session = Session(runtime, session.folder, WITH_UNITTEST) if is_new else session
    await session.begin("Go on")
    await session.shell("true")
    assert json.dumps(session.replies).count(f"\\nA person says: {NOTE}") == 1
    assert all(record.outcome.status != "rejected" for record in await runtime.reader.history(loop))


@pytest.mark.parametrize("action", ["extend", "resume"])
async def test_a_note_reaches_the_agent_even_if_the_answer_lifts_nothing(begin, action):
    session = await begin(WITH_UNITTEST)
    runtime, (loop,) = session.runtime, [each.name async for each in session.runtime.reader.loops()]
    await runtime.engine.submit(Open(loop=loop, max=3))

    given = Answer(action=action, reason=NOTE, max=5)
    await Inbox(runtime.store).act_on_loop(runtime.engine, loop, given, "cli")

    await eventually(lambda: _is_posted(runtime, loop))
    await session.shell("true")
    await session.shell("true")
    assert json.dumps(session.replies).count("It is 90.") == 1
    assert f"\\nA person says: {NOTE}" in json.dumps(session.replies)
    assert (await runtime.reader.loop(loop)).untaken == []


async def _is_posted(runtime, loop):
    return (await runtime.store.load([f"agent-mail:{loop}"])).documents
