"""Against a server that answers as GitHub's documentation says."""

from datetime import UTC, datetime

import pytest

from loopwarden.engine.engine import pause, unpause
from loopwarden.model.events import Check, Commit, Extend, Log, Resume
from loopwarden.model.notices import Kind, Notice
from loopwarden.sinks import NotDelivered
from loopwarden.sinks.forge import ForgeSink
from tests.forges import stage
from tests.forges.deliveries import REPOSITORY, comment, ended, pull, pushed, signed, user
from tests.forges.stage import LOG, LOOP, deliver, error, in_turn, source
from tests.support.waiting import eventually

forge = stage.forge

AT = "/repos/acme/shop"
POST, LIST = f"POST {AT}/issues/7/comments", f"GET {AT}/issues/7/comments"
EDIT = f"PATCH {AT}/issues/comments/40"
LABEL, UNLABEL = f"POST {AT}/issues/7/labels", f"DELETE {AT}/issues/7/labels/loop%3A%20stop"
SKIP = {"name": "no-warden"}


@pytest.fixture
async def sink(forge, make_runtime):
    forge.answers |= {LIST: [], POST: {"id": 40}, EDIT: {}, "GET /user": user("warden")}
    forge.answers |= {f"POST {AT}/{path}": {} for path in ("statuses/a1", "statuses/a2", "issues/7/labels")}
    runtime = make_runtime(
        rules={"forge": {"ignore_labels": [SKIP["name"]]}},
        webhooks={"work": source(forge), "scripts": {"provider": "generic", "secret": "s"}},
        sinks={"back": {"kind": "forge", "label": "loop: stop"}},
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


async def flush(sink, *outcomes):
    for outcome in filter(sink.accepts, outcomes):
        await sink.send(outcome)


def states(forge, sha):
    return [call.body["state"] for call in forge.sent(f"POST {AT}/statuses/{sha}")]


async def stop(sink):
    for number in (1, 2):
        await sink.send((await red(sink, number))[-1])


async def test_each_head_of_an_ignored_pull_request_passes_once_in_any_order(forge, sink):
    def skipped(sha):
        return signed("pull_request", {"action": "synchronize", "pull_request": pull(sha, labels=[SKIP])})

    await flush(sink, *await deliver(sink.runtime, skipped("a2"), skipped("a1"), ended("a1", 1)))
    assert (states(forge, "a1"), states(forge, "a2")) == (["success"], ["success"])
    assert "ignore_labels" in forge.calls[0].body["description"]
    assert len(writes(forge)) == 2


async def test_a_stopped_pull_request_that_becomes_ignored_is_let_go(forge, sink):
    await stop(sink)
    labelled = signed("pull_request", {"action": "labeled", "pull_request": pull("a2", labels=[SKIP])})
    await flush(sink, *await deliver(sink.runtime, labelled))
    assert states(forge, "a2")[-1] == "success"
    assert forge.sent(UNLABEL)
    assert "no longer watches" in forge.sent(EDIT)[-1].body["body"]


QUEUED = "refs/heads/gh-readonly-queue/main/pr-7-0a1b"


def queued(sha):
    group = {"head_sha": sha, "head_ref": QUEUED}
    return signed("merge_group", {"action": "checks_requested", "merge_group": group})


@pytest.mark.parametrize("delivery", [queued("a1"), signed("push", {"ref": QUEUED, "after": "a1"})])
async def test_a_merge_queues_commit_passes_and_its_branch_is_no_loop(forge, sink, delivery):
    run = {"id": 1, "head_sha": "a1", "status": "completed", "conclusion": "failure", "name": "CI"}
    run |= {"head_branch": QUEUED.removeprefix("refs/heads/"), "head_repository": REPOSITORY}
    await flush(sink, *await deliver(sink.runtime, delivery))
    assert states(forge, "a1") == ["success"]
    await flush(sink, *await deliver(sink.runtime, signed("workflow_run", {"workflow_run": run})))
    assert len(writes(forge)) == 1
    assert [loop.name async for loop in sink.runtime.reader.loops()] == []
    assert await sink.runtime.reader.notices() == []


async def test_nothing_else_on_the_same_commit_turns_a_stops_status_green(forge, sink):
    await stop(sink)
    twin = pull("a2", 8, labels=[SKIP], head={"ref": "twin", "sha": "a2", "repo": REPOSITORY})
    opened = signed("pull_request", {"action": "opened", "pull_request": twin})
    await flush(sink, *await deliver(sink.runtime, opened, queued("a2")))
    assert states(forge, "a2") == ["failure"]


async def test_a_stop_blocks_only_while_loopwarden_enforces(forge, sink):
    pause(sink.runtime.engine, None)
    await stop(sink)
    assert (states(forge, "a2"), forge.sent(LABEL)) == (["success"], [])
    assert "only observing" in forge.sent(EDIT)[-1].body["body"]

    sink.runtime.spawn("upkeep", sink.run)
    unpause(sink.runtime.engine)
    await eventually(lambda: forge.sent(LABEL))
    pause(sink.runtime.engine, None)
    await eventually(lambda: forge.sent(UNLABEL))
    await sink.runtime.cancel("upkeep")
    assert states(forge, "a2") == ["success", "failure", "success"]


async def test_a_status_that_meets_a_conflict_is_tried_again(forge, sink):
    forge.answers[f"POST {AT}/statuses/a1"] = in_turn(error(409, "Another update is in progress"), {})
    forge.answers[POST] = in_turn(error(403), {"id": 40})
    (notice,) = await red(sink, 1)
    with pytest.raises(NotDelivered, match="409") as raised:
        await sink.send(notice)
    assert not raised.value.final
    await sink.send(notice)
    assert states(forge, "a1") == ["success", "success"]


async def test_a_scripts_result_does_not_cut_the_pull_request_off_from_its_forge(forge, sink):
    await sink.send((await red(sink, 1))[-1])
    await deliver(sink.runtime, pushed("a2"))
    result = Check(loop=LOOP, source="webhook:scripts", name="test", result="fail", sha="a2", output=LOG)
    await flush(sink, *await sink.runtime.engine.submit(Commit(loop=LOOP, sha="a2", diff=""), result))
    assert states(forge, "a2") == ["failure"]


async def test_a_bot_replans_by_comment_until_its_recoveries_are_used_up(forge, sink):
    await stop(sink)
    assert "`/loopwarden reset REASON`" in forge.sent(EDIT)[-1].body["body"]
    verdicts = []
    for idea in range(3):
        (outcome,) = await deliver(
            sink.runtime, comment("fixer[bot]", f"/loopwarden reset idea {idea}", idea)
        )
        verdicts.append(f"{outcome.status} {outcome.verdict}")
        for number in (3 + 2 * idea, 4 + 2 * idea):
            await sink.runtime.engine.submit(Extend(loop=LOOP, max=10 + number, reason="leave room"))
            await red(sink, number)
    assert verdicts == ["counted ok", "counted ok", "rejected escalate"]


@pytest.mark.parametrize(
    ("login", "text", "cause"),
    [
        ("fixer[bot]", "/loopwarden resume let me", "only a person"),
        ("fixer[bot]", "/loopwarden reset", "gives no reason"),
        ("fixer[bot]", "/loopwarden reset try harder", "not stopped"),
        ("acme", "/loopwarden extend 2 fewer", "must be more than"),
    ],
)
async def test_a_refused_command_is_answered_once(forge, sink, login, text, cause):
    await deliver(sink.runtime, pushed("a1"))
    (outcome,) = await deliver(sink.runtime, comment(login, text))
    await flush(sink, outcome)
    body = forge.sent(POST)[0].body["body"]
    assert cause in body
    forge.answers[LIST] = [{"id": 40, "user": user("warden"), "body": body}]
    await flush(sink, outcome)
    assert len(forge.sent(POST)) == 1
    assert (await deliver(sink.runtime, comment("warden", body, 40)))[0].status == "echo"


async def test_a_bot_that_answers_each_refusal_with_a_command_soon_gets_no_new_reply(forge, sink):
    def post(call):
        forge.answers[LIST].append({"id": 40, "user": user("warden"), **call.body})
        return {"id": 40}

    forge.answers[POST] = post
    for number in range(12):
        await flush(
            sink, *await deliver(sink.runtime, comment("fixer[bot]", "/loopwarden resume do", number))
        )
    assert (len(forge.sent(POST)), len(forge.sent(EDIT))) == (10, 2)


async def test_the_comment_keeps_nothing_that_later_events_have_overtaken(forge, sink):
    await sink.send((await red(sink, 1))[-1])
    await flush(sink, *await deliver(sink.runtime, pushed("a2")))
    assert "Reproduce" not in forge.sent(EDIT)[-1].body["body"]
    await sink.runtime.engine.submit(Commit(loop=LOOP, sha="a2", diff=""))
    await flush(sink, *await deliver(sink.runtime, ended("a2", 2, "success")))
    assert "The checks pass" in forge.sent(EDIT)[-1].body["body"]
    forge.answers[f"POST {AT}/statuses/a3"] = {}
    await sink.send((await red(sink, 3))[-1])
    body = forge.sent(EDIT)[-1].body["body"]
    assert "The checks fail" in body
    assert "green" not in body
