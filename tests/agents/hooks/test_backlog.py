"""Calls that no daemon answered are kept by the hook, and recorded later."""

import asyncio
import json
import os
import time

import pytest

from loopwarden import locations
from loopwarden.agents import spool
from loopwarden.agents.calls import HookProcess
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.hooks import backlog
from loopwarden.agents.hooks.backlog import Backlog
from loopwarden.agents.hooks.guard import Guard
from loopwarden.agents.spool import reply_without_daemon
from tests.agents.recorded import AT_THE_KEYBOARD, Hooks, denies, words_in
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually


class Unanswered(Hooks):
    async def send(self, payload, ago=0, **fields):
        payload = self.payload(payload, **fields) if isinstance(payload, str) else payload
        state, data = self.runtime.settings.state_dir, json.dumps(payload).encode()
        return json.loads(
            reply_without_daemon(self.client, "user", data, "down", state, time.time() - ago) or "{}"
        )

    async def catch_up(self):
        await self.runtime.component(Backlog).catch_up()

    @property
    def kept(self):
        return spool.Spool(self.runtime.settings.state_dir).waiting()


def missing(hooks):
    return Unanswered(hooks.runtime, hooks.client, hooks.folder)


async def test_a_missed_loop_is_stopped_now_but_has_defied_nothing(hooks):
    await (away := missing(hooks)).replay("loop12")
    await away.catch_up()

    assert (
        len(await hooks.events("edit"))
        == len(await hooks.events("command")) - (hooks.client == "codex")
        == 12
    )
    assert [each.text for each in await hooks.events("claim")] == ["Done, all tests pass."]
    assert (await hooks.runtime.reader.loop(hooks.loop)).standing.verdict == "stop"
    reply = await hooks.send("pre-edit")
    assert denies(reply)
    assert "loopwarden reset" in words_in(reply)
    assert away.kept == []


async def test_a_missed_loop_that_was_solved_meanwhile_denies_nothing(claude):
    await (away := missing(claude)).replay("loop12")
    check = away.payload("post-shell-failing")["tool_input"]
    await away.send("post-shell-ok", tool_input=check, tool_response={"stdout": "Ran 1 test in 0.001s\n\nOK"})
    await away.catch_up()

    assert await claude.send("pre-edit") == {}


async def test_a_missed_edit_keeps_its_time_and_branch_and_takes_nothing_from_the_disk(claude, shop):
    await missing(claude).send("post-edit", ago=600)
    git(shop, "switch", "-c", "later")
    await missing(claude).catch_up()

    (edit,) = await claude.events("edit")
    assert edit.time.timestamp() == pytest.approx(time.time() - 600, abs=120)
    assert edit.digest is None


async def test_a_prompt_that_was_typed_meanwhile_lifts_an_escalation(claude, monkeypatch):
    await claude.escalate()
    monkeypatch.setattr(os, "environ", os.environ | AT_THE_KEYBOARD)
    await missing(claude).send("prompt")
    await missing(claude).catch_up()

    assert await claude.send("pre-edit") == {}


async def test_a_call_that_a_slow_daemon_got_after_all_is_recorded_once(claude):
    payload = claude.payload("post-shell-failing")
    await missing(claude).send(payload)
    await missing(claude).catch_up()
    await claude.send(payload, listening=False)

    assert len(await claude.runtime.reader.history(claude.loop)) == 1


async def test_a_damaged_file_holds_up_no_other(claude, caplog):
    away = missing(claude)
    for _ in range(2):
        await away.send("post-shell-ok")
    away.kept[0].write_bytes(b'{"client": "claude-')
    await away.catch_up()

    assert (len(await claude.events("command")), away.kept) == (1, [])
    assert "cannot record the missed hook call" in caplog.text


async def test_calls_are_kept_privately_and_not_after_a_shutdown(claude):
    away = missing(claude)
    await away.send("post-shell-ok")
    locations.shutdown_marker(claude.runtime.settings.state_dir).touch()
    await away.send("post-shell-ok")

    (file,) = away.kept
    assert [path.stat().st_mode & 0o777 for path in (file, file.parent)] == [0o600, 0o700]


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_CALLS", 2), ("MOST_BYTES", 3500), ("OLDEST_SECONDS", 1000)]
)
def test_the_oldest_calls_make_room(tmp_path, monkeypatch, limit, value):
    kept = spool.Spool(tmp_path)
    monkeypatch.setattr(spool, limit, value)
    for name in "abc":
        kept.add(spool.MissedCall(name, HookProcess(), b"x" * 1000))
        if name == "a":
            os.utime(kept.waiting()[0], (time.time() - 2000,) * 2)

    assert [spool.read_missed_call(file).client for file in kept.waiting()] == ["b", "c"]


class Live(Hooks):
    """Goes the way of a real hook, past the backlog."""

    async def send(self, payload, **fields):
        payload = self.payload(payload, **fields) if isinstance(payload, str) else payload
        data, part = json.dumps(payload).encode(), self.runtime.component(Backlog)
        return json.loads(
            await part.answer(CLIENTS[self.client], data, HookProcess(origin="user"), lambda: True) or "{}"
        )


def live(hooks, session="one", folder=None):
    return Live(hooks.runtime, hooks.client, folder or hooks.folder, session)


@pytest.fixture
def slow(monkeypatch):
    """Catching up stands still at a call that holds the word SLOW, until `slow.release` is set."""
    answer = Guard.answer

    async def held(self, client, payload, caller, listening=lambda: True):
        if b"SLOW" in payload:
            held.reached = True
            await held.release.wait()
        return await answer(self, client, payload, caller, listening)

    async def begin(hooks):
        await missing(hooks).send("post-shell-ok", tool_input={"command": "echo SLOW"})
        await live(hooks, "passer-by").shell("true")
        await eventually(lambda: held.reached)

    held.reached, held.release, held.begin = False, asyncio.Event(), begin
    monkeypatch.setattr(Guard, "answer", held)
    return held


@pytest.mark.parametrize("session", ["one", "another"])
async def test_a_backlog_lets_no_forbidden_command_through(claude, slow, session):
    await slow.begin(claude)
    assert denies(await live(claude, session).shell("loopwarden resume"))


async def test_a_backlog_lets_no_false_claim_of_another_session_through(claude, slow):
    await slow.begin(claude)
    await (other := live(claude, "another")).send("post-shell-failing")
    assert denies(await other.finish())


async def test_a_result_waits_behind_the_missed_calls_of_its_session(claude, slow):
    await slow.begin(claude)
    await live(claude).send("post-shell-ok", tool_input={"command": "echo later"})
    assert "not checked" in words_in(await live(claude).finish())
    slow.release.set()
    await missing(claude).catch_up()

    assert [each.command for each in await claude.events("command")] == ["echo SLOW", "echo later"]
    assert len(await claude.events("claim")) == 1


async def test_a_stop_from_part_of_a_backlog_denies_nothing_until_all_is_recorded(claude, slow):
    await missing(claude).replay("loop12")
    await slow.begin(claude)
    assert (await claude.runtime.reader.loop(claude.loop)).standing.verdict == "stop"
    assert not denies(await live(claude).send("pre-edit"))
    slow.release.set()
    await missing(claude).catch_up()

    assert denies(await live(claude).send("pre-edit"))


async def test_a_stop_that_the_agent_knows_of_holds_through_a_backlog(claude, slow):
    await claude.escalate()
    assert denies(await claude.send("pre-edit"))
    await slow.begin(claude)
    assert denies(await live(claude).send("pre-edit"))


async def test_a_short_backlog_does_not_wait_for_a_long_one_elsewhere(claude, slow, tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "_WAIT_SECONDS", 60)
    for command in ("echo 1", "echo 2", "echo 3", "echo SLOW"):
        await missing(claude).send("post-shell-ok", tool_input={"command": command})
    other = live(claude, "another", make_repo(tmp_path / "blog", {"post.md": ""}))
    await Unanswered(other.runtime, other.client, other.folder, other.session).send("post-shell-failing")

    assert denies(await other.finish())
    assert missing(claude).kept


async def test_no_call_waits_for_a_backlog_that_is_too_long_to_clear_in_time(claude, slow, monkeypatch):
    monkeypatch.setattr(backlog, "_SHORT", 2)
    monkeypatch.setattr(backlog, "_WAIT_SECONDS", 600)
    for command in ("echo SLOW", "echo 1", "echo 2"):
        await missing(claude).send("post-shell-ok", tool_input={"command": command})
    assert denies(await live(claude, "another").shell("loopwarden resume"))
    await eventually(lambda: slow.reached)
    assert denies(await live(claude, "a third").shell("loopwarden resume"))
    await live(claude).send("post-shell-ok", tool_input={"command": "echo later"})
    slow.release.set()
    await missing(claude).catch_up()

    commands = [each.command for each in await claude.events("command")]
    assert commands == ["echo SLOW", "echo 1", "echo 2", "echo later"]


@pytest.mark.parametrize("first", ["the daemon", "the spool"])
async def test_a_large_call_that_came_both_ways_is_recorded_once(claude, first):
    payload = claude.payload("post-shell-failing")
    payload["error"] = payload["error"].replace("\n", "\n" + "building\n" * 150_000, 1)
    if first == "the daemon":
        await claude.send(payload, listening=False)
    await missing(claude).send(payload)
    await missing(claude).send("post-shell-ok", tool_input={"command": "echo later"})
    await missing(claude).catch_up()
    await claude.send(payload, listening=False)

    assert [each.exit_code for each in await claude.events("command")] == [1, 0]
    assert missing(claude).kept == []


async def test_a_call_that_is_larger_than_the_spool_keeps_its_ending_and_pushes_out_no_other(claude):
    await (away := missing(claude)).send("post-shell-ok", tool_input={"command": "echo earlier"})
    payload = claude.payload("post-shell-failing")
    payload["error"] = payload["error"].replace("\n", "\n" + ("building " * 10 + "\n") * 560_000, 1)
    await away.send(payload)
    await away.catch_up()

    earlier, large = await claude.runtime.reader.history(claude.loop)
    assert earlier.event.command == "echo earlier"
    assert (large.facts.triage.result, large.facts.triage.truncated) == ("fail", True)


async def test_a_call_that_takes_long_to_record_holds_up_no_other_worktree(
    claude, slow, tmp_path, monkeypatch
):
    await slow.begin(claude)
    monkeypatch.setattr(backlog, "_WAIT_SECONDS", 600)
    await missing(claude).send("post-shell-ok")
    other = live(claude, "another", make_repo(tmp_path / "blog", {"post.md": ""}))
    await other.send("post-shell-failing")
    assert denies(await other.finish())


@pytest.mark.parametrize("lines", [1, 150_000], ids=["small", "large"])
@pytest.mark.parametrize("is_interrupted", [False, True], ids=["recorded", "interrupted"])
async def test_a_calls_copy_stays_in_the_spool_until_the_call_is_recorded(
    claude, monkeypatch, lines, is_interrupted
):
    engine, reached, release = claude.runtime.engine, asyncio.Event(), asyncio.Event()
    admit, away = engine.admit, missing(claude)

    async def slowly(events, *more):
        if any(each.type == "command" for each in events) and not reached.is_set():
            reached.set()
            await release.wait()
        return await admit(events, *more)

    monkeypatch.setattr(engine, "admit", slowly)
    payload = claude.payload("post-shell-failing")
    payload["error"] = payload["error"].replace("\n", "\n" + "building\n" * lines, 1)
    call = asyncio.create_task(claude.send(payload, listening=False))
    await reached.wait()
    await away.send(payload)
    catching_up = asyncio.create_task(away.catch_up())
    # Only a small call's copy is waited for, so this bounds a wait for something that must not happen.
    await asyncio.wait([catching_up], timeout=0.5)
    assert len(away.kept) == 1

    call.cancel() if is_interrupted else release.set()
    await asyncio.wait([call, catching_up])
    await away.catch_up()
    assert ([each.exit_code for each in await claude.events("command")], away.kept) == ([1], [])
