"""Codex's transcripts ("rollouts"), which mix the model's messages with events for the user interface."""

import re
import shlex
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import msgspec

from loopwarden.agents.calls import JobNews
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.codex import is_interactive
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.transcripts.codex_scripts import Printed, calls_in, results_in, unescaped
from loopwarden.agents.transcripts.reader import (
    MOST_OPEN_CALLS,
    UNDATED,
    Heading,
    Reader,
    SeenIds,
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
_TURNED_DOWN = re.compile(r"\A(?:Wall time.*\n)?aborted\b|\bRejected\(|\brejected by user")
_PATCH_FAILED = re.compile(r"apply_patch verification failed|^Script error:\n.*patch", re.MULTILINE)
_CWD = re.compile(r"<environment_context>.*?(?:<cwd>|Current working directory: )(/[^<\n]*)", re.DOTALL)
_UUID_TIME = slice(13)
"""The start of a version 7 UUID, which sorts by time."""


@dataclass
class _Request:
    """A tool call whose result has not been read yet."""

    id: str
    name: str
    given: Any
    time: datetime
    turn: str
    printed: list[str] = field(default_factory=list)
    """What a script has printed so far."""
    items: list[LooseJson] = field(default_factory=list)
    """The client's own records of the calls that a script has made."""


class CodexReader(Reader):
    client = CLIENTS["codex"]

    def __init__(self, heading: Heading, seen: SeenIds) -> None:
        super().__init__(heading, seen)
        self._requests: dict[str, _Request] = {}
        self._paused_scripts: dict[str, _Request] = {}
        self._jobs: dict[str, int] = {}
        """The running commands, each with its number of updates so far."""
        self._unfinished: _Request | None = None
        """The latest command of a script, if the script did not print whether that command had ended."""
        self._turn = ""
        self._is_answered = True
        """True if a result has come since the last call, so that the next call is from a new response."""
        self._words: tuple[datetime, str] | None = None
        self._marks_turns = False
        self._is_fork = False
        self._is_copy = False
        """True while reading the history that a fork copied from its parent session."""

    @staticmethod
    def heading_in(record: LooseJson) -> Heading | None:
        kind, payload = record.text("type"), record["payload"]
        started = time_of(record.text("timestamp")) or UNDATED
        if kind == "session_meta":
            spawn = payload["source"]["subagent"]["thread_spawn"]
            parent = payload.text("parent_thread_id") or spawn.text("parent_thread_id")
            scripted = "source" in payload.raw and not is_interactive(payload)
            return Heading(payload.text("id"), folder_of(payload.text("cwd")), started, parent, scripted)
        if kind in ("response_item", "event_msg", "turn_context") and payload:
            return Heading("", folder_of(payload.text("cwd")), started)
        # The first versions wrote their records with no envelope.
        is_bare = not kind and {"id", "timestamp", "instructions"} <= record.raw.keys()
        return Heading(record.text("id"), "", started) if is_bare else None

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
            self.client.note(record, self.spending)
        elif kind in _REQUESTS:
            self._take_request(payload)
        elif kind in _RESULTS:
            self._is_answered = True
            if request := self._requests.pop(payload.text("call_id"), None):
                self._take_result(request, payload.raw.get("output"))
        elif kind == "item_completed" and payload["item"].text("type") != "UserMessage":
            self._take_item(payload["item"])
        else:
            self._take_talk(kind, payload, is_bare=payload is record)

    def end_turn(self) -> None:
        """Add the finish, unless this version records the end of each turn itself."""
        if self._words and not self._marks_turns:
            self._add_finish(*self._words)
        self._words = None

    def _is_inherited(self, kind: str, payload: LooseJson) -> bool:
        """True for copied history. A fork gives it new timestamps, but its turn ids predate the fork's id."""
        if kind == "session_meta":
            self._is_fork |= bool(payload.text("forked_from_id"))
        elif self._is_fork and kind in ("task_started", "turn_context"):
            turn = payload.text("turn_id")
            self._is_copy = turn[14:15] == "7" and turn[_UUID_TIME] < self.heading.id[_UUID_TIME]
        return self._is_copy

    def _take_talk(self, kind: str, payload: LooseJson, is_bare: bool) -> None:
        text = payload.text("message") or text_of((payload["item"] or payload).raw.get("content"))
        by_user = kind == "message" and payload.text("role") == "user"
        if by_user and self.folder == "/" and (named := _CWD.match(text)):
            self.folder = named[1]
        elif kind in ("user_message", "item_completed") or (by_user and is_bare and text[:1] != "<"):
            self.end_turn()
            self.add(self.translate("UserPromptSubmit", prompt=text, turn_id=str(self.time)))
        elif kind == "agent_message" or (kind == "message" and payload.text("role") == "assistant"):
            self._words = None if payload.text("phase") == "commentary" else (self.time, text)
        elif kind in ("task_started", "turn_started"):
            self._marks_turns, self._words = True, None
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            if kind != "turn_aborted":
                last = self._words[1] if self._words else ""
                self._add_finish(self.time, payload.text("last_agent_message") or last)
            self._words = None
            self._requests.clear()

    def _add_finish(self, time: datetime, said: str) -> None:
        self.add(self.translate("Stop", last_assistant_message=said, turn_id=str(time)), time=time)

    def _take_request(self, payload: LooseJson) -> None:
        name, identity = payload.text("name") or payload.text("type"), payload.text("call_id")
        arguments = payload["action"] or LooseJson.parse(payload.text("arguments").encode())
        self._turn = identity if self._is_answered else self._turn
        self._is_answered, self._words = False, None
        request = _Request(identity, name, payload.text("input") or arguments.raw, self.time, self._turn)
        if name == "wait":
            request = self._paused_scripts.pop(str(arguments.raw.get("cell_id")), request)
        touch(self._requests, identity, request, MOST_OPEN_CALLS)

    def _take_result(self, request: _Request, output: object) -> None:
        said, given = text_of(output), LooseJson(request.given)
        header, result = _split_result(said)
        if result.exit_code is None and not result.job and _TURNED_DOWN.search(header[:2000]):
            self._add_items(request)
        elif request.name == "exec" and isinstance(request.given, str):
            self._take_script_result(request, output)
        elif patch := _patch_in(request):
            self._add_patch(request, patch, said, applied=result.exit_code == 0 or said.startswith("Success"))
        elif request.name == "write_stdin" and (result.job or result.exit_code is not None):
            self._add_poll(request, result)
        elif request.name in _SHELLS and (result.job or result.exit_code is not None):
            self._add_command(request, given.raw.get("cmd") or given.raw.get("command"), result)
        else:
            self._add_tool(request, said, ok=request.name not in (*_SHELLS, "write_stdin"))

    def _take_item(self, item: LooseJson) -> None:
        """Newer versions also record each call as an item, which is the only record of a script's calls."""
        kind, job = item.text("type"), item.text("process_id")
        if kind not in ("CommandExecution", "FileChange", "McpToolCall") or item.text("id") in self._requests:
            return
        if kind == "CommandExecution" and job in self._jobs:
            output, code = item.text("aggregated_output"), item.integer("exit_code")
            self._add_news(JobNews(job=job, output=output, ended=True, exit_code=code))
            return
        open_calls = (*self._paused_scripts.values(), *self._requests.values())
        if scripts := [request for request in open_calls if request.name == "exec"]:
            remember(scripts[-1].items, [item], MOST_OPEN_CALLS)
        elif item.text("id").startswith("exec-"):  # the command outlived its script
            self._add_items(_Request("", "exec", "", self.time, "", items=[item]))

    def _take_script_result(self, script: _Request, output: object) -> None:
        parts = [LooseJson(part).text("text") for part in output] if isinstance(output, list) else []
        header, _, rest = (parts.pop(0) if parts else text_of(output)).partition("\nOutput:\n")
        remember(script.printed, [rest, *parts] if rest else parts, MOST_OPEN_CALLS)
        if paused := _SCRIPT_RUNS_ON.match(header):
            touch(self._paused_scripts, paused[1], script, MOST_OPEN_CALLS)
            return
        said, recorded = "\n".join(script.printed), {item.text("type") for item in script.items}
        spelt = [
            replace(script, id=f"{script.id}/{number}", name=call.name, given=call.given)
            for number, call in enumerate(calls_in(script.given))
            if ("FileChange" if call.name == "apply_patch" else "CommandExecution") not in recorded
        ]
        if header.startswith("Script completed"):
            self._add_spelt_calls(spelt, results_in(script.printed))
        elif _PATCH_FAILED.search(said):
            spelt = [call for call in spelt if call.name == "apply_patch"][-1:]
            for call in spelt:
                self._add_patch(call, call.given["input"], said, applied=False)
        else:
            spelt = []  # the transcript does not say which of the calls were reached
        self._add_items(script)
        if not spelt and not script.items:
            self._add_tool(script, said, ok=header.startswith("Script completed"))

    def _add_spelt_calls(self, calls: list[_Request], results: list[Printed]) -> None:
        commands = [call for call in calls if call.name != "apply_patch"]
        whole = [result for result in results if result.job or result.exit_code is not None]
        results = whole if len(whole) == len(commands) else results
        if commands and len(results) != len(commands):
            # The outputs cannot be matched to the commands, so all count as one command.
            last = commands[-1]
            lines = [call.given["cmd"] for call in commands if call.name == "exec_command"]
            if lines:
                last.name, last.given = "exec_command", last.given | {"cmd": "\n".join(lines)}
            calls = [call for call in calls if call.name == "apply_patch" or call is last]
            results = [Printed("\n".join(result.output for result in results))]
        for call in calls:
            if call.name == "apply_patch":
                self._add_patch(call, call.given["input"], "", applied=True)
            elif call.name == "write_stdin":
                self._add_poll(call, results.pop(0))
            else:
                self._add_command(call, call.given["cmd"], result := results.pop(0))
                self._unfinished = call if result.exit_code is None and not result.job else None

    def _add_items(self, script: _Request) -> None:
        for item in script.items:
            kind, call = item.text("type"), replace(script, id=item.text("id"))
            if item.text("status") == "declined":
                continue
            if kind == "CommandExecution":
                call.given = {"workdir": unquote(item.text("cwd").removeprefix("file://"))}
                result = Printed(item.text("aggregated_output"), item.integer("exit_code"))
                self._add_command(call, item.raw.get("command"), result)
                self._unfinished = None
            elif kind == "FileChange":
                patch, applied = _patch_of(item["changes"]), item.text("status") == "completed"
                self._add_patch(call, patch, item.text("stderr"), applied)
            else:
                call.name = f"mcp__{item.text('server')}__{item.text('tool')}"
                call.given = item.raw.get("arguments")
                self._add_tool(call, item.raw.get("result"), ok=item.text("status") != "failed")

    def _add_command(self, request: _Request, words: object, result: Printed) -> None:
        given = {"command": _command_line(words), "workdir": LooseJson(request.given).text("workdir")}
        payload = {"tool_use_id": request.id, "tool_name": "Bash", "tool_input": given}
        after = self.translate("PostToolUse", **payload, tool_response="" if result.job else result.output)
        after.tools[0].exit_code, after.tools[0].job = result.exit_code, result.job
        self.calls += 1
        self.add(self.translate("PreToolUse", **payload), request.turn, request.time)
        self.add(after, request.turn)
        if result.job:
            touch(self._jobs, result.job, 0, MOST_OPEN_CALLS)
            self._add_news(JobNews(job=result.job, output=result.output))

    def _add_poll(self, request: _Request, result: Printed) -> None:
        """No hook fires for a poll, so it only adds an update of its job."""
        job, ended = str(LooseJson(request.given).raw.get("session_id")), result.exit_code is not None
        killed = "\x03" in LooseJson(request.given).text("chars")
        if job not in self._jobs and self._unfinished and result.output and not killed:
            command = replace(self._unfinished, id=request.id, turn=request.turn)
            self._add_command(command, command.given["cmd"], result._replace(job=""))
            return
        self.calls += 1
        if job in self._jobs:
            # A script that prints only the output does not say whether the command has ended.
            ended |= not result.job and bool(result.output)
            self._add_news(
                JobNews(
                    job=job,
                    output=result.output,
                    adds=True,
                    ended=ended,
                    exit_code=result.exit_code,
                    killed=killed,
                )
            )

    def _add_news(self, news: JobNews) -> None:
        call = self.translate("PostToolUse")
        self._jobs[news.job] += 1
        call.id, call.tools, call.news = f"{news.job} {self._jobs[news.job]} {self.time}", [], [news]
        if news.ended or news.killed:
            del self._jobs[news.job]
        self.add(call, self._turn)

    def _add_patch(self, request: _Request, patch: str, said: str, applied: bool) -> None:
        payload = {"tool_use_id": request.id, "tool_name": "apply_patch", "tool_input": {"command": patch}}
        payload["cwd"] = folder_of(LooseJson(request.given).text("workdir")) or self.folder
        after = self.translate("PostToolUse", **payload, tool_response=said)
        use = after.tools[0]
        use.ok = applied
        if not applied:  # as with live hooks, the miss counts once, for the file that did not match
            use.changes = ([change for change in use.changes if change.path in said] or use.changes)[:1]
        self.calls += 1
        self.add(self.translate("PreToolUse", **payload), request.turn, request.time)
        self.add(after, request.turn)

    def _add_tool(self, request: _Request, response: object, ok: bool) -> None:
        payload = {"tool_use_id": request.id, "tool_name": request.name, "tool_input": request.given}
        after = self.translate("PostToolUse", **payload, tool_response=response)
        after.tools[0].ok &= ok
        self.calls += 1
        self.add(after, request.turn)


def _split_result(said: str) -> tuple[str, Printed]:
    """Split a result into the client's header and the call's output. The first versions wrote JSON."""
    if whole := _JSON_RESULT.match(said):
        return "", Printed(unescaped(whole[1]), int(whole[2]))
    header, _, output = said.partition("\nOutput:\n")
    exited, running = _EXITED.search(header), _RUNNING.search(header)
    return header, Printed(output, int(exited[1]) if exited else None, running[1] if running else "")


def _command_line(words: object) -> str:
    if not isinstance(words, list):
        return words if isinstance(words, str) else ""
    return str(words[2]) if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(map(str, words))


def _patch_in(request: _Request) -> str:
    """Return the request's patch, if any. Codex also applies a patch that the model passes to the shell."""
    given = LooseJson(request.given)
    if request.name == "apply_patch":
        return request.given if isinstance(request.given, str) else given.text("input")
    words = given.raw.get("cmd") or given.raw.get("command") if request.name in _SHELLS else None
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
