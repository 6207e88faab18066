"""Sends recorded payloads to the guard, as a client would."""

import itertools
import json
import re
import subprocess
from pathlib import Path

from loopwarden.agents.calls import HookProcess, Moment
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.hooks.guard import Guard
from loopwarden.model.events import Attempt
from loopwarden.workspace.places import Places

SAMPLES = Path(__file__).with_name("samples")
RECORDED = ("claude-code", "codex", "gemini-cli", "opencode")
"""The clients that have the full set of samples."""
CART = "DISCOUNT = 0\n\n\ndef total(price):\n    return price - DISCOUNT\n"
AT_THE_KEYBOARD = {"CLAUDE_CODE_SESSION_ATTENDED": "1"}
_NAMES = {("codex", "pre-edit"): "pre-patch-update", ("codex", "post-edit"): "post-patch-update"}
_numbers = itertools.count(1000)


def sample(client, name, folder="/home/dev/shop"):
    file = SAMPLES / client / f"{_NAMES.get((client, name), name)}.json"
    return json.loads(file.read_text().replace("/home/dev/shop", str(folder)))


def words_in(reply):
    """All of a reply's text, as one string."""
    return "\n".join(words_in(each) if isinstance(each, dict) else str(each) for each in reply.values())


def denies(reply):
    decision = reply.get("hookSpecificOutput", {}).get("permissionDecision") or reply.get("decision")
    return decision in ("deny", "block") or "throw" in reply or "prompt" in reply


def halts(reply):
    return reply.get("continue") is False or reply.get("abort") is True


class Hooks:
    def __init__(self, runtime, client, folder, session="one"):
        self.runtime, self.client, self.folder, self.session = runtime, client, folder, session
        self.loop = Places().locate(folder).loop

    def payload(self, name, **fields):
        """That sample, as a new call of this session."""
        text = json.dumps(sample(self.client, name, self.folder) | fields)
        text = re.sub(r'("session_id"|"sessionID"): "[^"]*"', rf'\1: "{self.session}"', text)
        ids = r'("(?:tool_use_id|callID|partID|prompt_id|turn_id|timestamp)"): "[^"]*"'
        return json.loads(re.sub(ids, rf'\1: "{next(_numbers)}"', text))

    async def send(self, payload, origin="user", environment=None, listening=True, **fields):
        payload = self.payload(payload, **fields) if isinstance(payload, str) else payload
        caller = HookProcess(origin=origin, environment=environment or {})
        guard, data = self.runtime.component(Guard), json.dumps(payload).encode()
        return json.loads(await guard.answer(CLIENTS[self.client], data, caller, lambda: listening) or "{}")

    async def replay(self, sequence):
        """Makes the allowed edits, and leaves out a denied tool's result. Gives each call with its reply."""
        lines = (SAMPLES / self.client / f"sequence-{sequence}.jsonl").read_text()
        played, skipping = [], False
        for line in lines.replace("/home/dev/shop", str(self.folder)).splitlines():
            call = CLIENTS[self.client].read(LooseJson.parse(line.encode()))
            if call is None or (skipping and call.moment is Moment.AFTER):
                continue
            if call.moment is Moment.AFTER:
                self._apply([change for use in call.tools if use.ok for change in use.changes])
            played.append((call, reply := await self.send(json.loads(line))))
            skipping = call.moment is Moment.BEFORE and (denies(reply) or halts(reply))
            if halts(reply):
                break
        return played

    async def finish(self):
        if self.client != "opencode":
            return await self.send("stop")
        draft = await self.send("text-complete")
        return await self.send("stop") | draft

    async def shell(self, command, run=False, **fields):
        """For Claude Code. Gives the reply before the command; with `run`, it is also run and reported."""
        before = self.payload("pre-shell", tool_input={"command": command}, **fields)
        reply = await self.send(before)
        if run:
            subprocess.run(command, shell=True, cwd=before["cwd"], check=True)
            result = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": ""}}
            await self.send(before | result)
        return reply

    async def escalate(self):
        attempts = [Attempt(loop=self.loop, approach=way, result="fail") for way in ("one", "two", "three")]
        assert (await self.runtime.engine.submit(*attempts))[-1].verdict == "escalate"

    async def events(self, *types, loop=None):
        records = await self.runtime.reader.history(loop or self.loop)
        return [each.event for each in records if each.event and each.event.type in types]

    def _apply(self, changes):
        for change in changes:
            file = self.folder / change.path
            file.write_text(change.new if change.whole else file.read_text().replace(change.old, change.new))
