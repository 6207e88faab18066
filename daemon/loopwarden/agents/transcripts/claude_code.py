"""Claude Code's transcripts: a line for each block of a message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.fields import Fields
from loopwarden.agents.transcripts.reader import MOST_OPEN_CALLS, Entry, Reader, text_of
from loopwarden.model.bounded import touch

_NEVER_RAN = re.compile(
    r"(?:<tool_use_error>)?(?:The user doesn't want to|\[Request interrupted|Sibling tool call|Cancelled:)"
)
_NOT_TYPED = re.compile(r"\s*<(?:command-|local-command-|bash-)")
_ENDED_TASK = re.compile(r"<task-id>([^<]+)</task-id>")


class _Asked(NamedTuple):
    time: datetime
    turn: str
    payload: dict[str, Any]


@dataclass
class ClaudeCodeReader(Reader):
    client = CLIENTS["claude-code"]

    _asked: dict[str, _Asked] = field(default_factory=dict)
    _words: tuple[datetime, str, str] | None = None
    _tasks: dict[str, dict[str, str]] = field(default_factory=dict)
    _subagents: dict[str, "ClaudeCodeReader"] = field(default_factory=dict)

    @staticmethod
    def recognises(record: Fields) -> bool:
        return record.text("type") in ("user", "assistant") and "content" in record["message"].raw

    def take(self, record: Fields) -> Iterator[Entry]:
        kind = record.text("type")
        self.session = self.session or record.text("sessionId")
        self.folder = record.text("cwd") if record.text("cwd").startswith("/") else self.folder
        if kind == "progress" and (name := record["data"].text("agentId")):
            reader = self._subagents.get(name) or ClaudeCodeReader(self.seen, self.session, self.folder, name)
            touch(self._subagents, name, reader, 64)
            before = reader.calls
            yield from reader.take(record["data"]["message"])
            self.calls += reader.calls - before
            return
        if self.seen.repeats(record.text("uuid")):
            return
        self.note_time(record.text("timestamp"))
        if kind == "assistant":
            self._response(record)
        elif kind == "user":
            yield from self._user(record)
        elif record.text("subtype") in ("stop_hook_summary", "turn_duration"):
            yield from self.finish()
        elif kind == "attachment":
            self._note_ended_tasks(text := record["attachment"].text("prompt"))
            if (call := self.hook("UserPromptSubmit", prompt=text)).news:
                yield Entry(self.time, call)

    def finish(self) -> Iterator[Entry]:
        if self._words and not self.subagent:
            time, response, text = self._words
            tasks = list(self._tasks.values())
            said = {"prompt_id": response, "last_assistant_message": text, "background_tasks": tasks}
            yield Entry(time, self.hook("Stop", **said))
        self._words = None

    def _response(self, record: Fields) -> None:
        message = record["message"]
        if message.text("model") == "<synthetic>":
            return
        self.note_spending(record)
        response = message.text("id") or record.text("uuid")
        if text := text_of(message.raw.get("content")):
            earlier = f"{self._words[2]}\n" if self._words and self._words[1] == response else ""
            self._words = self.time, response, earlier + text
        if message.text("stop_reason") == "tool_use":
            self._words = None
        for block in message.each("content"):
            if block.text("type") == "tool_use":
                self._words = None
                payload = {"tool_use_id": block.text("id"), "tool_name": block.text("name")}
                payload |= {"tool_input": block["input"].raw, "cwd": self.folder or "/"}  # type: ignore[dict-item]
                touch(self._asked, block.text("id"), _Asked(self.time, response, payload), MOST_OPEN_CALLS)

    def _user(self, record: Fields) -> Iterator[Entry]:
        results = [each for each in record["message"].each("content") if each.text("type") == "tool_result"]
        for result in results:
            if asked := self._asked.pop(result.text("tool_use_id"), None):
                yield from self._result(asked, result, record["toolUseResult"])
        text = text_of(record["message"].raw.get("content"))
        if _NEVER_RAN.match(text):
            self._words = None
        elif not results:
            yield from self.finish()
            self._note_ended_tasks(text)
            if not (record.flag("isMeta") or record.flag("isCompactSummary") or _NOT_TYPED.match(text)):
                call = self.hook("UserPromptSubmit", prompt=text, prompt_id=record.text("uuid"))
                if call.text is not None:
                    self._tasks.clear()
                yield Entry(self.time, call, attended=record.text("entrypoint") in ("", "cli"))

    def _result(self, asked: _Asked, result: Fields, details: Fields) -> Iterator[Entry]:
        said, failed = text_of(result.raw.get("content")), result.flag("is_error")
        if (failed and _NEVER_RAN.match(said)) or details.flag("interrupted"):
            return
        self.calls += 1
        if details.flag("isAsync"):
            self._tasks[details.text("agentId")] = {"type": "subagent"}
        if job := details.text("backgroundTaskId"):
            self._tasks[job] = {
                "type": "shell",
                "command": Fields(asked.payload)["tool_input"].text("command"),
            }
        if said.startswith("<tool_use_error>"):
            call = self.hook("PostToolBatch", tool_calls=[asked.payload | {"tool_response": said}])
        else:
            yield Entry(asked.time, self.hook("PreToolUse", **asked.payload), asked.turn)
            if failed:
                call = self.hook("PostToolUseFailure", **asked.payload, error=said)
            else:
                plain = {"stdout": said} if asked.payload["tool_name"] == "Bash" else said
                call = self.hook("PostToolUse", **asked.payload, tool_response=details.raw or plain)
        yield Entry(self.time, call, asked.turn)

    def _note_ended_tasks(self, text: str) -> None:
        for name in _ENDED_TASK.findall(text):
            self._tasks.pop(name, None)
