"""Against a server that answers as GitHub's documentation says."""

from datetime import UTC, datetime

import pytest

from loopwarden.model.events import Commit, Log, Resume
from loopwarden.model.notices import Kind, Notice
from loopwarden.sinks import NotDelivered
from loopwarden.sinks.forge import ForgeSink
from tests.forges import stage
from tests.forges.deliveries import ended, pushed, user
from tests.forges.stage import LOG, LOOP, deliver, error, in_turn, source

forge = stage.forge

AT = "/repos/acme/shop"
POST, LIST = f"POST {AT}/issues/7/comments", f"GET {AT}/issues/7/comments"
EDIT = f"PATCH {AT}/issues/comments/40"


@pytest.fixture
async def sink(forge, make_runtime):
    forge.answers |= {LIST: [], POST: {"id": 40}, EDIT: {}, "GET /user": user("warden")}
    forge.answers |= {f"POST {AT}/{path}": {} for path in ("statuses/a1", "statuses/a2", "issues/7/labels")}
    runtime = make_runtime(
        webhooks={"work": source(forge)}, sinks={"back": {"kind": "forge", "label": "loop: stop"}}
    )
    made = ForgeSink("back", runtime.settings.sinks["back"], runtime)
    yield made
    await made.close()


async def red(sink, number):
    """Gives every notice so far."""
    await deliver(sink.runtime, pushed(f"a{number}"), ended(f"a{number}", number))
    await sink.runtime.engine.submit(Commit(loop=LOOP, sha=f"a{number}", diff=""))
    await sink.runtime.engine.submit(Log(loop=LOOP, name="test", sha=f"a{number}", output=LOG))
    return await sink.runtime.reader.notices(LOOP)


def writes(forge):
    return [call.route for call in forge.calls if not call.route.startswith("GET")]


async def test_a_pull_request_with_nothing_to_say_gets_a_status_and_no_comment(forge, sink):
    (outcome,) = await deliver(sink.runtime, pushed("a1"))
    assert sink.accepts(outcome)
    await sink.send(outcome)
    assert writes(forge) == [f"POST {AT}/statuses/a1"]
    assert forge.calls[0].body["state"] == "success"


async def test_one_comment_is_kept_current_whatever_the_order_and_the_repeats(forge, sink):
    await sink.send((await red(sink, 1))[0])
    for notice in (await red(sink, 2))[::-1] * 2:
        await sink.send(notice)
    assert len(forge.sent(POST)) == 1
    body = forge.sent(EDIT)[-1].body["body"]
    for text in ("Stopped", "2 red heads", "failed on a2", "assert 41 == 42"):
        assert text in body
    assert [call.body["state"] for call in forge.sent(f"POST {AT}/statuses/a2")] == ["failure"]
    assert [call.body for call in forge.sent(f"POST {AT}/issues/7/labels")] == [{"labels": ["loop: stop"]}]
    forge.calls.clear()
    await sink.send(*await sink.runtime.engine.submit(Resume(loop=LOOP, reason="go on")))
    assert writes(forge) == [f"POST {AT}/statuses/a2", f"DELETE {AT}/issues/7/labels/loop%3A%20stop", EDIT]


async def test_a_comment_whose_answer_was_lost_is_found_by_marker_and_author(forge, sink):
    (notice,) = await red(sink, 1)
    forge.answers[POST] = error(502)
    with pytest.raises(NotDelivered) as raised:
        await sink.send(notice)
    assert not raised.value.final
    marked = forge.sent(POST)[0].body["body"]
    said = [(38, "warden", "Hello"), (39, "ada", "Hi"), (40, "warden", marked), (41, "mimic", marked)]
    forge.answers[LIST] = [{"id": key, "user": user(login), "body": body} for key, login, body in said]
    await sink.send(notice)
    assert (len(forge.sent(POST)), len(forge.sent(EDIT))) == (1, 1)


async def test_a_deleted_comment_is_posted_anew(forge, sink):
    await sink.send((await red(sink, 1))[-1])
    forge.answers[EDIT] = in_turn(error(404), {})
    await sink.send((await red(sink, 2))[-1])
    assert len(forge.sent(POST)) == 2


async def test_a_refused_status_is_reported_and_does_not_cost_the_comment(forge, sink):
    forge.answers[f"POST {AT}/statuses/a1"] = error(403, "Resource not accessible by personal access token")
    with pytest.raises(NotDelivered, match="not accessible") as raised:
        await sink.send((await red(sink, 1))[-1])
    assert raised.value.final
    assert len(forge.sent(POST)) == 1


async def test_a_test_notice_tries_the_token_and_writes_nothing(forge, sink):
    await sink.send(Notice(id="t", time=datetime.now(UTC), loop="test", kind=Kind.TEST, summary="test"))
    assert [call.route for call in forge.calls] == ["GET /user"]
