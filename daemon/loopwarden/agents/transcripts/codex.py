"""Codex's transcripts ("rollouts"), which mix the model's messages with events for the user interface."""

import re
import shlex
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import msgspec

from loopwarden.agents.calls import HookCall, JobUpdate
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.codex import folder_of_item, is_interactive
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.transcripts.codex_scripts import PrintedResult, calls_in, results_in, unescaped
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
from loopwarden.model.bounded import remember, touch

_SHELLS = frozenset({"exec_command", "shell", "shell_command", "container.exec", "local_shell_call"})
_REQUESTS = frozenset({"function_call", "custom_tool_call", "local_shell_call"})
_RESULTS = frozenset({"function_call_output", "custom_tool_call_output"})
_EXITED = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_JSON_RESULT = re.compile(r'\{"output": ?"(.*)", ?"metadata": ?\{"exit_code": ?(-?\d{1,9})', re.DOTALL)
_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)
_SCRIPT_RUNS_ON = re.compile(r"Script running with cell ID (\S+)")
_REJECTED = re.compile(r"\A(?:Wall time.*\n)?aborted\b|\bRejected\(|\brejected by user")
_PATCH_FAILED = re.compile(r"apply_patch verification failed|^Script error:\n.*patch", re.MULTILINE)
_CWD = re.compile(r"<environment_context>.*?(?:<cwd>|Current working directory: )(/[^<\n]*)", re.DOTALL)
_UUID_TIME = slice(13)
"""The start of a version 7 UUID, which sorts by time."""


@dataclass
class _PendingRequest:
    """A tool call whose result has not been read yet."""

    id: str
    name: str
    arguments: Any
    time: datetime
    turn: str
    printed: list[str] = field(default_factory=list)
    """What a script has printed so far."""
    items: list[LooseJson] = field(default_factory=list)
    """The client's own records of the calls that a script has made."""


class CodexReader(Reader):
    client = CLIENTS["codex"]

    def __init__(self, header: SessionHeader, seen: SeenIds) -> None:
        super().__init__(header, seen)
        self._requests: dict[str, _PendingRequest] = {}
        self._paused_scripts: dict[str, _PendingRequest] = {}
        self._jobs: dict[str, int] = {}
        """The running commands, each with its number of updates so far."""
        self._unfinished: _PendingRequest | None = None
        """The latest command of a script, if the script did not print whether that command had ended."""
        self._turn = ""
        self._is_answered = True
        """True if a result has come since the last call, so that the next call is from a new response."""
        self._records_turns = False
        self._is_fork = False
        self._is_copy = False
        """True while reading the history that a fork copied from its parent session."""

    @staticmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        kind, payload = record.text("type"), record["payload"]
        started = time_of(record.text("timestamp")) or UNDATED
        if kind == "session_meta":
            spawn = payload["source"]["subagent"]["thread_spawn"]
            parent = payload.text("parent_thread_id") or spawn.text("parent_thread_id")
            scripted = "source" in payload.raw and not is_interactive(payload)
            folder = folder_of(payload.text("cwd"))
            return SessionHeader(payload.text("id"), folder, started, parent, scripted)
        if kind in ("response_item", "event_msg", "turn_context") and payload:
            return SessionHeader("", folder_of(payload.text("cwd")), started)
        # The first versions wrote their records with no envelope.
        is_bare = not kind and {"id", "timestamp", "instructions"} <= record.raw.keys()
        return SessionHeader(record.text("id"), "", started) if is_bare else None

    def take(self, record: LooseJson) -> None:
        payload = record["payload"] or record
        kind = payload.text("type") or record.text("type")
        if self._is_inherited(kind, payload) or self.seen.repeats(msgspec.json.encode(record.raw)):
            return
        self.time = time_of(record.text("timestamp")) or self.time
        if kind == "turn_context":
            self.folder = folder_of(payload.text("cwd")) or self.folder
            self.use_model(payload.text("model"))
        elif kind == "token_count":
            self.client.note(record, self.transcript)
        elif kind in _REQUESTS:
            self._take_request(payload)
        elif kind in _RESULTS:
            self._is_answered = True
            if request := self._requests.pop(payload.text("call_id"), None):
                self._take_result(request, payload.raw.get("output"))
        elif kind == "item_completed" and payload["item"].text("type") != "UserMessage":
            self._take_item(payload["item"])
        else:
            self._take_message(kind, payload, is_bare=payload is record)

    def finish_with(self, message: AgentText) -> HookCall | None:
        return None if self._records_turns else self._stop(message.text, message.time)

    def _is_inherited(self, kind: str, payload: LooseJson) -> bool:
        """True for copied history. A fork gives it new timestamps, but its turn ids predate the fork's id."""
        if kind == "session_meta":
            self._is_fork |= bool(payload.text("forked_from_id"))
        elif self._is_fork and kind in ("task_started", "turn_context"):
            turn = payload.text("turn_id")
            self._is_copy = turn[14:15] == "7" and turn[_UUID_TIME] < self.header.id[_UUID_TIME]
        return self._is_copy

    def _take_message(self, kind: str, payload: LooseJson, is_bare: bool) -> None:
        text = payload.text("message") or text_of((payload["item"] or payload).raw.get("content"))
        by_user = kind == "message" and payload.text("role") == "user"
        if by_user and self.folder == "/" and (named := _CWD.match(text)):
            self.folder = named[1]
        elif kind in ("user_message", "item_completed") or (by_user and is_bare and text[:1] != "<"):
            self.end_turn()
            self.add(self.translate("UserPromptSubmit", prompt=text, turn_id=str(self.time)))
        elif kind == "agent_message" or (kind == "message" and payload.text("role") == "assistant"):
            self.latest_text = None if payload.text("phase") == "commentary" else AgentText(self.time, text)
        elif kind in ("task_started", "turn_started"):
            self._records_turns, self.latest_text = True, None
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            if kind != "turn_aborted":
                last = self.latest_text.text if self.latest_text else ""
                self.add(self._stop(payload.text("last_agent_message") or last, self.time))
            self.latest_text = None
            self._requests.clear()

    def _stop(self, text: str, time: datetime) -> HookCall:
        return self.translate("Stop", last_assistant_message=text, turn_id=str(time))

    def _take_request(self, payload: LooseJson) -> None:
        name, identity = payload.text("name") or payload.text("type"), payload.text("call_id")
        arguments = payload["action"] or LooseJson.parse(payload.text("arguments").encode())
        self._turn = identity if self._is_answered else self._turn
        self._is_answered, self.latest_text = False, None
        given = payload.text("input") or arguments.raw
        request = _PendingRequest(identity, name, given, self.time, self._turn)
        if name == "wait":
            request = self._paused_scripts.pop(str(arguments.raw.get("cell_id")), request)
        touch(self._requests, identity, request, MOST_OPEN_CALLS)

    def _take_result(self, request: _PendingRequest, output: object) -> None:
        text, arguments = text_of(output), LooseJson(request.arguments)
        header, result = _split_result(text)
        if result.exit_code is None and not result.job and _REJECTED.search(header[:2000]):
            self._add_items(request)
        elif request.name == "exec" and isinstance(request.arguments, str):
            self._take_script_result(request, output)
        elif patch := _patch_in(request):
            self._add_patch(request, patch, text, applied=result.exit_code == 0 or text.startswith("Success"))
        elif request.name == "write_stdin" and (result.job or result.exit_code is not None):
            self._add_poll(request, result)
        elif request.name in _SHELLS and (result.job or result.exit_code is not None):
            self._add_command(request, arguments.raw.get("cmd") or arguments.raw.get("command"), result)
        else:
            self._add_tool(request, text, ok=request.name not in (*_SHELLS, "write_stdin"))

    def _take_item(self, item: LooseJson) -> None:
        """Newer versions also record each call as an item, which is the only record of a script's calls."""
        kind, job = item.text("type"), item.text("process_id")
        if kind not in ("CommandExecution", "FileChange", "McpToolCall") or item.text("id") in self._requests:
            return
        if kind == "CommandExecution" and job in self._jobs:
            output, code = item.text("aggregated_output"), item.integer("exit_code")
            self._add_update(JobUpdate(job=job, output=output, ended=True, exit_code=code))
            return
        open_calls = (*self._paused_scripts.values(), *self._requests.values())
        if scripts := [request for request in open_calls if request.name == "exec"]:
            remember(scripts[-1].items, [item], MOST_OPEN_CALLS)
        elif item.text("id").startswith("exec-"):  # the command outlived its script
            self._add_items(_PendingRequest("", "exec", "", self.time, "", items=[item]))

    def _take_script_result(self, script: _PendingRequest, output: object) -> None:
        parts = [LooseJson(part).text("text") for part in output] if isinstance(output, list) else []
        header, _, rest = (parts.pop(0) if parts else text_of(output)).partition("\nOutput:\n")
        remember(script.printed, [rest, *parts] if rest else parts, MOST_OPEN_CALLS)
        if paused := _SCRIPT_RUNS_ON.match(header):
            touch(self._paused_scripts, paused[1], script, MOST_OPEN_CALLS)
            return
        text, recorded = "\n".join(script.printed), {item.text("type") for item in script.items}
        written = [
            replace(script, id=f"{script.id}/{number}", name=call.name, arguments=call.arguments)
            for number, call in enumerate(calls_in(script.arguments))
            if ("FileChange" if call.name == "apply_patch" else "CommandExecution") not in recorded
        ]
        if header.startswith("Script completed"):
            self._add_written_calls(written, results_in(script.printed))
        elif _PATCH_FAILED.search(text):
            written = [call for call in written if call.name == "apply_patch"][-1:]
            for call in written:
                self._add_patch(call, call.arguments["input"], text, applied=False)
        else:
            written = []  # the transcript does not say which of the calls were reached
        self._add_items(script)
        if not written and not script.items:
            self._add_tool(script, text, ok=header.startswith("Script completed"))

    def _add_written_calls(self, calls: list[_PendingRequest], results: list[PrintedResult]) -> None:
        commands = [call for call in calls if call.name != "apply_patch"]
        whole = [result for result in results if result.job or result.exit_code is not None]
        results = whole if len(whole) == len(commands) else results
        if commands and len(results) != len(commands):
            # The outputs cannot be matched to the commands, so all count as one command.
            last = commands[-1]
            lines = [call.arguments["cmd"] for call in commands if call.name == "exec_command"]
            if lines:
                last.name, last.arguments = "exec_command", last.arguments | {"cmd": "\n".join(lines)}
            calls = [call for call in calls if call.name == "apply_patch" or call is last]
            results = [PrintedResult("\n".join(result.output for result in results))]
        for call in calls:
            if call.name == "apply_patch":
                self._add_patch(call, call.arguments["input"], "", applied=True)
            elif call.name == "write_stdin":
                self._add_poll(call, results.pop(0))
            else:
                self._add_command(call, call.arguments["cmd"], result := results.pop(0))
                self._unfinished = call if result.exit_code is None and not result.job else None

    def _add_items(self, script: _PendingRequest) -> None:
        for item in script.items:
            kind, call = item.text("type"), replace(script, id=item.text("id"))
            if item.text("status") == "declined":
                continue
            if kind == "CommandExecution":
                call.arguments = {"workdir": folder_of_item(item)}
                result = PrintedResult(item.text("aggregated_output"), item.integer("exit_code"))
                self._add_command(call, item.raw.get("command"), result)
                self._unfinished = None
            elif kind == "FileChange":
                patch, applied = _patch_of(item["changes"]), item.text("status") == "completed"
                self._add_patch(call, patch, item.text("stderr"), applied)
            else:
                call.name = f"mcp__{item.text('server')}__{item.text('tool')}"
                call.arguments = item.raw.get("arguments")
                self._add_tool(call, item.raw.get("result"), ok=item.text("status") != "failed")

    def _add_command(self, request: _PendingRequest, words: object, result: PrintedResult) -> None:
        arguments = {"command": _command_line(words), "workdir": LooseJson(request.arguments).text("workdir")}
        payload = {"tool_use_id": request.id, "tool_name": "Bash", "tool_input": arguments}
        after = self.translate("PostToolUse", **payload, tool_response="" if result.job else result.output)
        after.tools[0].exit_code, after.tools[0].job = result.exit_code, result.job
        self.calls += 1
        self.add(self.translate("PreToolUse", **payload), request.turn, request.time)
        self.add(after, request.turn)
        if result.job:
            touch(self._jobs, result.job, 0, MOST_OPEN_CALLS)
            self._add_update(JobUpdate(job=result.job, output=result.output))

    def _add_poll(self, request: _PendingRequest, result: PrintedResult) -> None:
        """No hook fires for a poll, so it only adds an update of its job."""
        job, ended = str(LooseJson(request.arguments).raw.get("session_id")), result.exit_code is not None
        killed = "\x03" in LooseJson(request.arguments).text("chars")
        if job not in self._jobs and self._unfinished and result.output and not killed:
            command = replace(self._unfinished, id=request.id, turn=request.turn)
            self._add_command(command, command.arguments["cmd"], result._replace(job=""))
            return
        self.calls += 1
        if job in self._jobs:
            # A script that prints only the output does not say whether the command has ended.
            ended |= not result.job and bool(result.output)
            update = JobUpdate(job=job, output=result.output, is_increment=True, exit_code=result.exit_code)
            self._add_update(msgspec.structs.replace(update, ended=ended, killed=killed))

    def _add_update(self, update: JobUpdate) -> None:
        call = self.translate("PostToolUse")
        self._jobs[update.job] += 1
        call.id = f"{update.job} {self._jobs[update.job]} {self.time}"
        call.tools, call.job_updates = [], [update]
        if update.ended or update.killed:
            del self._jobs[update.job]
        self.add(call, self._turn)

    def _add_patch(self, request: _PendingRequest, patch: str, text: str, applied: bool) -> None:
        payload = {"tool_use_id": request.id, "tool_name": "apply_patch", "tool_input": {"command": patch}}
        payload["cwd"] = folder_of(LooseJson(request.arguments).text("workdir")) or self.folder
        after = self.translate("PostToolUse", **payload, tool_response=text)
        use = after.tools[0]
        use.ok = applied
        if not applied:  # as with live hooks, the miss counts once, for the file that did not match
            use.changes = ([change for change in use.changes if change.path in text] or use.changes)[:1]
        self.calls += 1
        self.add(self.translate("PreToolUse", **payload), request.turn, request.time)
        self.add(after, request.turn)

    def _add_tool(self, request: _PendingRequest, response: object, ok: bool) -> None:
        payload = {"tool_use_id": request.id, "tool_name": request.name, "tool_input": request.arguments}
        after = self.translate("PostToolUse", **payload, tool_response=response)
        after.tools[0].ok &= ok
        self.calls += 1
        self.add(after, request.turn)


def _split_result(text: str) -> tuple[str, PrintedResult]:
    """Split a result into the client's header and the call's output. The first versions wrote JSON."""
    if whole := _JSON_RESULT.match(text):
        return "", PrintedResult(unescaped(whole[1]), int(whole[2]))
    header, _, output = text.partition("\nOutput:\n")
    exited, running = _EXITED.search(header), _RUNNING.search(header)
    return header, PrintedResult(output, int(exited[1]) if exited else None, running[1] if running else "")


def _command_line(words: object) -> str:
    if not isinstance(words, list):
        return words if isinstance(words, str) else ""
    return str(words[2]) if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(map(str, words))


def _patch_in(request: _PendingRequest) -> str:
    """Return the request's patch, if any. Codex also applies a patch that the model passes to the shell."""
    arguments = LooseJson(request.arguments)
    if request.name == "apply_patch":
        return request.arguments if isinstance(request.arguments, str) else arguments.text("input")
    words = arguments.raw.get("cmd") or arguments.raw.get("command") if request.name in _SHELLS else None
    if isinstance(words, list) and words[:1] == ["apply_patch"]:
        return str(words[-1])
    return line if (line := _command_line(words)).startswith("apply_patch <<") else ""


def _patch_of(changes: LooseJson) -> str:
    """Format an item's changes as the patch that a hook would get."""
    lines = []
    for path in changes.raw:
        change = changes[path]
        lines.append(f"*** {change.text('type').capitalize()} File: {path}")
        if moved := change.text("move_path"):
            lines.append(f"*** Move to: {moved}")
        if change.text("type") == "add":
            lines += (f"+{line}" for line in change.text("content").removesuffix("\n").split("\n"))
        else:
            lines.append(change.text("unified_diff").removesuffix("\n"))
    return "\n".join(lines)
