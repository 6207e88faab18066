"""Copilot CLI's payloads. The real client is run in tests/clients."""

import asyncio
import itertools
import json

import pytest

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from tests.agents.recorded import Hooks

_times = itertools.count(1)


def payload(folder, **fields):
    return {"sessionId": "s1", "timestamp": next(_times), "cwd": str(folder), **fields}


@pytest.fixture
async def copilot(guarded, shop):
    return Hooks(guarded(), "copilot-cli", shop)


async def test_a_recorded_session_becomes_its_events(copilot):
    await copilot.replay("tour")

    edits = [(edit.path, edit.ok) for edit in await copilot.events("edit")]
    assert edits[:3] == [("cart.py", True), ("cart.py", False), ("n.txt", True)]
    codes = {each.command: each.exit_code for each in await copilot.events("command")}
    assert (codes["python3 -B -m unittest"], codes["true"], codes["sleep 1; echo hi; exit 3"]) == (1, 0, 3)
    assert len(await copilot.events("prompt")) == len(await copilot.events("claim")) == 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("edit", json.dumps({"path": "a.py", "old_str": "x\n", "new_str": "y\n"})),
        (
            "str_replace_editor",
            {"command": "str_replace", "path": "a.py", "old_str": "x\n", "new_str": "y\n"},
        ),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** End Patch"),
    ],
)
def test_each_form_of_an_edit_is_read(name, arguments):
    call = CLIENTS["copilot-cli"].read(LooseJson(payload("/shop", toolName=name, toolArgs=arguments)))

    assert [(each.path, each.old, each.new) for each in call.tools[0].changes] == [("a.py", "x\n", "y\n")]


async def test_an_escalated_agent_is_told_first_and_then_halted_at_its_request_for_permission(copilot, shop):
    async def before(command):
        reply = await copilot.send(payload(shop, toolName="bash", toolArgs={"command": command}))
        return reply.get("permissionDecision")

    def request():
        return copilot.send(payload(shop, toolName="bash", toolInput={"command": "touch a"}))

    assert await request() == {}
    await copilot.escalate()

    assert [await before(each) for each in ("touch a", "git push", "touch a")] == ["deny", "deny", None]
    assert (await request()).items() >= {"behavior": "deny", "interrupt": True}.items()


async def test_a_session_that_never_asked_for_permission_has_every_call_denied(copilot, shop):
    await copilot.escalate()

    for _ in range(3):
        reply = await copilot.send(payload(shop, toolName="bash", toolArgs={"command": "touch a"}))
        assert reply["permissionDecision"] == "deny"


async def test_last_words_that_reach_the_transcript_after_the_hook_starts_are_waited_for(
    copilot, shop, tmp_path
):
    file = tmp_path / "events.jsonl"
    start, stop = payload(shop, source="new"), payload(shop, stopReason="end_turn", transcriptPath=str(file))

    def write(*lines):
        file.write_text("".join(json.dumps({"type": kind, "data": data}) + "\n" for kind, data in lines))

    write(first := ("hook.start", {"input": start}))
    await copilot.send(start | {"transcriptPath": str(file)})
    finish = asyncio.create_task(copilot.send(stop))
    await asyncio.sleep(0)
    write(first, ("assistant.message", {"content": "All done."}), ("hook.start", {"input": stop}))
    await finish

    assert [claim.text for claim in await copilot.events("claim")] == ["All done."]
