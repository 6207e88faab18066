"""Claude Code's transcripts, which have a record for each block of a message."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from loopwarden.agents.calls import HookCall
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.transcripts.reader import (
    MOST_OPEN_CALLS,
    UNDATED,
    AgentText,
    Reader,
    SeenIds,
    SessionHeader,
    folder_of,
    text_of,
    time_of,
)
from loopwarden.model.bounded import touch

_MAX_SUBAGENTS = 64
_NOT_TYPED = re.compile(r"\s*<(?:command|local-command|bash)-")
# No hook follows a call that a permission rule or another hook denied.
_DENIED = re.compile(r"Permission (?:to use|for this)|Claude requested permissions|PreToolUse:\S+ hook ")
_IN_BACKGROUND = re.compile(r"Command .{0,80}background.{0,20}\bID: (\w+)")
_TASK_ID = re.compile(r"<task-id>([^<]+)</task-id>")


class _PendingToolUse(NamedTuple):
    """A tool call whose result has not been read yet."""

    time: datetime
    response: str
    payload: dict[str, Any]


class ClaudeCodeReader(Reader):
    client = CLIENTS["claude-code"]

    def __init__(self, header: SessionHeader, seen: SeenIds) -> None:
        super().__init__(header, seen)
        self._requests: dict[str, _PendingToolUse] = {}
        self._tasks: dict[str, dict[str, str]] = {}
        """The background tasks, in the form in which the `Stop` hook lists them."""
        self._subagents: dict[str, ClaudeCodeReader] = {}

    @staticmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        if record.text("type") not in ("user", "assistant") or "content" not in record["message"].raw:
            return None
        session = record.text("sessionId")
        agent = record.text("agentId") if record.flag("isSidechain") else ""
        return SessionHeader(
            id=agent or session,
            folder=folder_of(record.text("cwd")),
            started=time_of(record.text("timestamp")) or UNDATED,
            parent=session if agent else "",
            scripted=_is_scripted(record),
        )

    def take(self, record: LooseJson) -> None:
        """Older versions keep a subagent's records in its parent's transcript, in one of two forms."""
        if record.text("type") == "progress" and (name := record["data"].text("agentId")):
            self._reader_of(name)._take_own(record["data"]["message"])
        elif record.flag("isSidechain") and not self.subagent:
            self._reader_of(record.text("agentId") or "sidechain")._take_own(record)
        else:
            self._take_own(record)

    def finish_with(self, message: AgentText) -> HookCall | None:
        content = {"prompt_id": message.response, "last_assistant_message": message.text}
        tasks = list(self._tasks.values())
        return None if self.subagent else self.translate("Stop", **content, background_tasks=tasks)

    def close(self) -> None:
        super().close()
        for reader in self._subagents.values():
            reader.close()

    def _reader_of(self, subagent: str) -> "ClaudeCodeReader":
        if (reader := self._subagents.get(subagent)) is None:
            header = SessionHeader(subagent, self.folder, self.time, parent=self.header.id or "unnamed")
            reader = ClaudeCodeReader(header, self.seen)
            reader.entries = self.entries
        touch(self._subagents, subagent, reader, _MAX_SUBAGENTS)
        return reader

    def _take_own(self, record: LooseJson) -> None:
        kind, stamp = record.text("type"), record.text("timestamp")
        if kind not in ("assistant", "user", "system", "attachment"):
            return
        if record.text("uuid") and self.seen.repeats(record.text("uuid"), stamp):
            return
        self.time = time_of(stamp) or self.time
        self.folder = folder_of(record.text("cwd")) or self.folder
        if kind == "assistant":
            self._take_response(record)
        elif kind == "user":
            self._take_user_message(record)
        elif record.text("subtype") in ("stop_hook_summary", "turn_duration"):
            self.end_turn()
        elif (queued := record["attachment"]).text("type") == "queued_command":
            self._add_prompt(text_of(queued.raw.get("prompt")), record, queued["origin"])

    def _take_response(self, record: LooseJson) -> None:
        message = record["message"]
        if message.text("model") == "<synthetic>":  # the client wrote it, to report an error
            self.latest_text = None
            return
        self.use_model(message.text("model"))
        self.client.note(record, self.transcript)
        response = message.text("id") or record.text("uuid")
        if text := text_of(message.raw.get("content")):
            if self.latest_text and self.latest_text.response == response:
                text = f"{self.latest_text.text}\n{text}"
            self.latest_text = AgentText(self.time, text, response)
        uses = [block for block in message.each("content") if block.text("type") == "tool_use"]
        if uses or message.text("stop_reason") == "tool_use":
            self.latest_text = None
        for use in uses:
            names = {"tool_use_id": use.text("id"), "tool_name": use.text("name"), "cwd": self.folder}
            request = _PendingToolUse(self.time, response, {**names, "tool_input": use["input"].raw})
            touch(self._requests, use.text("id"), request, MOST_OPEN_CALLS)

    def _take_user_message(self, record: LooseJson) -> None:
        results = [each for each in record["message"].each("content") if each.text("type") == "tool_result"]
        for result in results:
            if request := self._requests.pop(result.text("tool_use_id"), None):
                details = record["toolUseResult"] if len(results) == 1 else LooseJson(None)
                self._add_call(request, result, details)
        text = text_of(record["message"].raw.get("content"))
        if text.startswith("[Request interrupted"):
            self.latest_text = None
        elif not results:
            self.end_turn()
            if not (record.flag("isMeta") or record.flag("isCompactSummary")):
                self._add_prompt(text, record, record["origin"])

    def _add_prompt(self, text: str, record: LooseJson, origin: LooseJson) -> None:
        if _NOT_TYPED.match(text):
            return
        call = self.translate("UserPromptSubmit", prompt=text, prompt_id=record.text("uuid"))
        call.from_timer = origin.text("kind") not in ("", "human")
        # A person can resume a scripted session and the other way round, so each prompt decides anew.
        self.header = self.header._replace(scripted=_is_scripted(record))
        # The end of a task is not always recorded, so a new instruction clears all tasks.
        for task in _TASK_ID.findall(text) if call.text is None else list(self._tasks):
            self._tasks.pop(task, None)
        self.add(call)

    def _add_call(self, request: _PendingToolUse, result: LooseJson, details: LooseJson) -> None:
        """``details`` is the tool's response as a hook would get it. A subagent's records lack it."""
        content, payload = text_of(result.raw.get("content")), request.payload
        before = self.translate("PreToolUse", **payload)
        is_rejected = content.startswith("<tool_use_error>")
        if is_rejected:
            after = self.translate("PostToolBatch", tool_calls=[payload | {"tool_response": content}])
        elif result.flag("is_error"):
            after = self.translate("PostToolUseFailure", **payload, error=content)
        else:
            is_command = before.tools[0].kind == "command"
            plain = _shell_details(content) if is_command else result.raw.get("content")
            after = self.translate("PostToolUse", **payload, tool_response=details.raw or plain)
        use = after.tools[0]
        if use.cancelled or (not use.ok and _DENIED.match(content)):
            if use.plan is not None:  # a plan that the person rejects counts for the `dialogue` rule
                self.add(before, request.response, request.time)
            return
        self.calls += 1
        if not is_rejected:
            self.add(before, request.response, request.time)
        self.add(after, request.response, content=_content_after(LooseJson(use.input), details))
        if use.job:
            touch(self._tasks, use.job, {"type": "shell", "command": use.command}, MOST_OPEN_CALLS)
        elif details.text("status") == "async_launched":  # a subagent, or a workflow of them
            task = details.text("agentId") or details.text("taskId")
            touch(self._tasks, task, {"type": "subagent"}, MOST_OPEN_CALLS)
        over = [update.job for update in use.job_updates if update.ended or update.killed]
        if use.name in ("TaskStop", "KillShell", "KillBash"):
            over += map(LooseJson(use.input).text, ("task_id", "shell_id"))
        for task in over:
            self._tasks.pop(task, None)


def _is_scripted(record: LooseJson) -> bool:
    """Older versions name no entry point. Most of their sessions were interactive, so that is assumed."""
    entry = record.text("entrypoint")
    return entry.startswith("sdk") or entry in ("mcp", "claude-code-github-action")


def _shell_details(content: str) -> dict[str, str]:
    """Rebuild the details of a command's result from the text that the model was shown."""
    if job := _IN_BACKGROUND.match(content):
        return {"backgroundTaskId": job[1]}
    return {"stdout": "" if content == "(Bash completed with no output)" else content}


def _content_after(arguments: LooseJson, details: LooseJson) -> str | None:
    before, old = details.text("originalFile"), arguments.text("old_string")
    if old and old in before:
        return before.replace(old, arguments.text("new_string"), -1 if arguments.flag("replace_all") else 1)
    return arguments.text_or_none("content")
