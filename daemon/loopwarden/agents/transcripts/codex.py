"""Codex's rollouts: what went to and from the model, among events for the user interface."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.codex import is_interactive
from loopwarden.agents.fields import Fields
from loopwarden.agents.transcripts.reader import MOST_OPEN_CALLS, Entry, Reader, text_of
from loopwarden.model.bounded import touch

_EXITED = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)


@dataclass
class _Asked:
    id: str
    name: str
    given: Any
    time: datetime
    turn: str
    output: str = ""


@dataclass
class CodexReader(Reader):
    client = CLIENTS["codex"]

    _attended: bool = False
    _turn: str = ""
    _asked: dict[str, _Asked] = field(default_factory=dict)
    _running: dict[str, _Asked] = field(default_factory=dict)

    @staticmethod
    def recognises(record: Fields) -> bool:
        return record.text("type") in ("session_meta", "response_item", "event_msg")

    def take(self, record: Fields) -> Iterator[Entry]:
        payload = record["payload"]
        kind = payload.text("type") or record.text("type")
        self.note_time(record.text("timestamp"))
        if kind == "session_meta" and not self.session:
            self.session, self.folder = payload.text("id"), payload.text("cwd")
            self._attended = is_interactive(payload)
        elif kind == "token_count":
            self.note_spending(record)
        elif kind == "user_message":
            call = self.hook("UserPromptSubmit", prompt=payload.text("message"), turn_id=str(self.time))
            yield Entry(self.time, call, attended=self._attended)
        elif kind == "task_complete":
            said = payload.text("last_agent_message")
            yield Entry(self.time, self.hook("Stop", last_assistant_message=said, turn_id=str(self.time)))
        elif kind in ("function_call", "custom_tool_call") and not self.seen.repeats(payload.text("call_id")):
            self._turn = self._turn or payload.text("call_id")
            given = payload.text("input") or Fields.parse(payload.text("arguments").encode()).raw
            asked = _Asked(payload.text("call_id"), payload.text("name"), given, self.time, self._turn)
            touch(self._asked, asked.id, asked, MOST_OPEN_CALLS)
        elif kind.endswith("_call_output") and payload.text("call_id") in self._asked:
            self._turn = ""
            yield from self._result(
                self._asked.pop(payload.text("call_id")), text_of(payload.raw.get("output"))
            )

    def _result(self, asked: _Asked, said: str) -> Iterator[Entry]:
        if "aborted by user" in said[:80]:
            return
        self.calls += 1
        header, _, output = said.partition("\nOutput:\n")
        exited, running = _EXITED.search(header), _RUNNING.search(header)
        given = Fields(asked.given)
        if asked.name == "write_stdin":
            if job := self._running.get(key := str(given.raw.get("session_id"))):
                job.output += output
                if exited:
                    del self._running[key]
                    job.id, job.turn = asked.id, asked.turn
                    yield self._command("PostToolUse", job, int(exited[1]))
        elif asked.name == "exec_command" and (exited or running):
            yield self._command("PreToolUse", asked)
            if running:
                self._running[running[1]] = asked
                yield self._command("PostToolUse", asked)._replace(background=True)
            asked.output = output
            if exited:
                yield self._command("PostToolUse", asked, int(exited[1]))
        else:
            payload = {"tool_use_id": asked.id, "tool_name": asked.name, "tool_input": asked.given}
            if asked.name == "apply_patch":
                payload["tool_input"] = {"command": asked.given}
                said = f"Exit code: {int('Success. Updated' not in said)}\n{said}"
            yield Entry(asked.time, self.hook("PreToolUse", **payload), asked.turn)
            call = self.hook("PostToolUse", **payload, tool_response=said)
            if not (use := call.tools[0]).ok:
                use.changes = ([each for each in use.changes if each.path in said] or use.changes)[:1]
            yield Entry(self.time, call, asked.turn)

    def _command(self, event: str, asked: _Asked, exit_code: int | None = None) -> Entry:
        given = {"command": Fields(asked.given).text("cmd"), "workdir": Fields(asked.given).text("workdir")}
        call = self.hook(
            event, tool_use_id=asked.id, tool_name="Bash", tool_input=given, tool_response=asked.output
        )
        call.tools[0].exit_code = exit_code
        return Entry(asked.time if event == "PreToolUse" else self.time, call, asked.turn)
