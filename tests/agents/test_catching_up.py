"""Calls that no daemon answered are kept by the hook, and recorded later."""

import json
import os
import time

import pytest

from loopwarden import locations
from loopwarden.agents import spool
from loopwarden.agents.calls import Caller
from loopwarden.agents.catching_up import CatchingUp
from loopwarden.agents.unanswered import reply_alone
from tests.agents.recorded import AT_THE_KEYBOARD, Hooks, denies, words_in
from tests.support.repos import git


class Unanswered(Hooks):
    async def send(self, payload, ago=0, **fields):
        payload = self.payload(payload, **fields) if isinstance(payload, str) else payload
        state, data = self.runtime.settings.state_dir, json.dumps(payload).encode()
        return json.loads(reply_alone(self.client, "user", data, "down", state, time.time() - ago) or "{}")

    async def catch_up(self):
        await self.runtime.part(CatchingUp).catch_up()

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
    assert (await hooks.runtime.archive.loop(hooks.loop)).standing.verdict == "stop"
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

    assert len(await claude.runtime.archive.history(claude.loop)) == 1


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
        kept.keep(spool.MissedCall(name, Caller(), b"x" * 1000))
        if name == "a":
            os.utime(kept.waiting()[0], (time.time() - 2000,) * 2)

    assert [spool.read(file).client for file in kept.waiting()] == ["b", "c"]
