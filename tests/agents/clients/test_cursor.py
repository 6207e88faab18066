"""Cursor, on payloads in the shapes that its documentation gives. None was recorded from the program."""

import itertools
import json
import subprocess

import pytest

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import Shim
from loopwarden.agents.install.installer import plan_install
from tests.agents.recorded import Hooks

RED = "FAILED test_cart.py::test_total - assert 1 == 2\n1 failed in 0.1s"
_ids = itertools.count()


def payload(folder, event, **fields):
    common = {
        "conversation_id": "c1",
        "generation_id": "g1",
        "cursor_version": "3.18.0",
        "transcript_path": None,
    }
    return {**common, "hook_event_name": event, "workspace_roots": [str(folder)], **fields}


def call(tool, **arguments):
    return {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"call-{next(_ids)}"}


class Cursor(Hooks):
    async def fire(self, event, **fields):
        return await self.send(payload(self.folder, event, **fields))

    async def test(self, code=1, output=RED):
        use = call("Shell", command="pytest", working_directory=str(self.folder))
        await self.fire("preToolUse", **use)
        return await self.fire(
            "postToolUse", **use, tool_output=json.dumps({"exitCode": code, "stdout": output})
        )

    async def edit(self, old, new, reports=("afterFileEdit", "postToolUse")):
        file = self.folder / "cart.py"
        use = call("Write", file_path=str(file), content=file.read_text().replace(old, new))
        if denial := await self.fire("preToolUse", **use):
            return denial
        file.write_text(use["tool_input"]["content"])
        fields = {
            "afterFileEdit": {"file_path": str(file), "edits": [{"old_string": old, "new_string": new}]},
            "postToolUse": {**use, "tool_output": "{}"},
        }
        return [await self.fire(event, **fields[event]) for event in reports][-1]


@pytest.fixture
async def cursor(guarded, shop):
    return Cursor(guarded(), "cursor", shop)


async def test_a_loop_is_warned_and_then_its_edit_is_denied(cursor):
    replies = []
    for number in range(9):
        replies += [await cursor.edit(f"= {number}", f"= {number + 1}"), await cursor.test()]

    assert any("WARN  shop@fix-cart" in reply.get("additional_context", "") for reply in replies)
    (denial,) = (reply for reply in replies if "permission" in reply)
    assert (denial["permission"], "STOP  shop@fix-cart" in denial["agent_message"]) == ("deny", True)


@pytest.mark.parametrize(
    "reports",
    [["afterFileEdit"], ["postToolUse"], ["afterFileEdit", "postToolUse"], ["postToolUse", "afterFileEdit"]],
)
async def test_an_edit_counts_once_however_it_is_reported(cursor, reports):
    for old, new in [("= 0", "= 1"), ("= 1", "= 0"), ("= 0", "= 1")]:
        await cursor.edit(old, new, reports)

    assert [edit.path for edit in await cursor.events("edit")] == ["cart.py"] * 3


@pytest.mark.parametrize(("status", "refused"), [("completed", True), ("aborted", False)])
async def test_a_false_claim_is_refused_unless_the_turn_was_aborted(cursor, status, refused):
    await cursor.test()
    assert await cursor.fire("afterAgentResponse", text="Done, all tests pass.") == {}
    reply = await cursor.fire("stop", status=status, loop_count=0)

    assert ("Not finished" in reply.get("followup_message", "")) == refused


async def test_work_that_converges_draws_no_word(cursor):
    replies = [
        await cursor.test(),
        await cursor.edit("= 0", "= 20"),
        await cursor.test(0, "1 passed in 0.1s"),
    ]
    await cursor.fire("afterAgentResponse", text="Done, all tests pass.")

    assert [*replies, await cursor.fire("stop", status="completed")] == [{}] * 4
    assert [claim.text for claim in await cursor.events("claim")] == ["Done, all tests pass."]


@pytest.mark.parametrize(
    ("failure", "codes"),
    [
        ({"failure_type": "error", "error_message": RED}, [1]),
        ({"failure_type": "error", "error_message": "Command failed with exit code 2"}, [2]),
        ({"failure_type": "timeout", "error_message": "Command timed out after 30s"}, [None]),
        ({"failure_type": "permission_denied", "error_message": "No"}, []),
        ({"failure_type": "error", "error_message": "", "is_interrupt": True}, []),
    ],
)
async def test_a_failed_command_is_never_green_and_one_that_did_not_run_is_no_failure(cursor, failure, codes):
    await cursor.fire("postToolUseFailure", **call("Shell", command="pytest"), **failure)

    assert [command.exit_code for command in await cursor.events("command")] == codes


async def test_an_escalation_locks_all_but_reading(cursor):
    await cursor.escalate()

    assert "End your turn" in (await cursor.edit("= 0", "= 1"))["agent_message"]
    assert await cursor.fire("preToolUse", **call("Read", file_path="cart.py")) == {}
    assert (await cursor.fire("beforeSubmitPrompt", prompt="go on"))["continue"] is False


@pytest.mark.parametrize("running", [True, False], ids=["daemon", "no-daemon"])
@pytest.mark.parametrize("event", ["preToolUse", "PreToolUse"])
def test_claude_codes_hooks_neither_count_nor_deny_what_cursor_sends(
    serve, shop, monkeypatch, running, event
):
    daemon = serve("[agents]\nfail_closed = true")
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    if not running:
        daemon.run("shutdown")
    sent = payload(shop, event, session_id="c1", cwd=str(shop), **call("Shell", command="loopwarden pause"))

    def answer(name, event):
        (handler,) = CLIENTS[name].handlers(Shim.here(name, "user"))[event]
        return json.loads(
            subprocess.check_output(handler["command"], shell=True, input=json.dumps(sent).encode())
        )

    assert answer("claude-code", "PreToolUse") == {}
    assert not running or daemon.outcomes() == []
    assert event == "PreToolUse" or answer("cursor", event)["permission"] == "deny"


def test_an_installed_hook_replies_with_json_even_if_loopwarden_is_gone(home, monkeypatch):
    monkeypatch.setattr("sys.executable", "/gone/python")
    plan_install(CLIENTS["cursor"]).apply()
    settings = json.loads((home / ".cursor/hooks.json").read_text())

    assert settings["version"] == 1
    assert subprocess.check_output(settings["hooks"]["preToolUse"][0]["command"], shell=True) == b"{}\n"
