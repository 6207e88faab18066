"""Claude Code."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from loopwarden.agents.calls import Action, FileEdit, HookCall, HookProcess, JobUpdate, Moment, Reply, ToolUse
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, CommandHookClient, Json
from loopwarden.agents.clients.formats import LooseJson, Transcript, result_text
from loopwarden.agents.install import Handlers, Shim
from loopwarden.agents.install.draft import Draft, Table, drop, table_in
from loopwarden.evidence.shell import effects_of

_READING = frozenset({"Read", "Glob", "Grep", "LS", "NotebookRead", "LSP", "ToolSearch"})
_POLLING = frozenset({"TaskOutput", "BashOutput"})
_SHELLS = frozenset({"Bash", "PowerShell", "Monitor"})
_CANCELLED = re.compile(
    r"(?:<tool_use_error>|Exit code \d+\n)?"
    r"(?:Sibling tool call errored|Cancelled: |The user doesn't want to |\[Request interrupted by user)"
)
_JOB_FILE = re.compile(r"/tasks/(\w+)\.output\b")
_JOB_FOOTER = re.compile(r"\s?\[exited with code (\d{1,9})\]\s*\Z")
_JOB_EXIT_CODE = re.compile(r"exit (?:code )?(\d{1,9})\)?\Z")
_EXIT_CODE = re.compile(r"Exit code (\d{1,9})\n?")
_FROM_THE_CLIENT = re.compile(r"\s*<(task-notification|system-reminder|teammate-message|channel)[\s>]")
_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_OFF_SWITCHES = ("disableAllHooks", "allowManagedHooksOnly")
_SKIPPING_VARIABLES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
_STEERING_VARIABLES = ("LOOPWARDEN_", "CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_ENTRYPOINT")
_LONGEST_WAIT = 24 * 3600


class ClaudeCode(CommandHookClient):
    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    script_arguments = frozenset({"-p", "--print"})
    transcript_markers = (b'"usage"',)
    moments = {  # noqa: RUF012
        "SessionStart": Moment.START,
        "UserPromptSubmit": Moment.PROMPT,
        "PreToolUse": Moment.BEFORE,
        "PostToolUse": Moment.AFTER,
        "PostToolUseFailure": Moment.AFTER,
        "PostToolBatch": Moment.AFTER,
        "SubagentStop": Moment.TURN_END,
        "Stop": Moment.FINISH,
        "SessionEnd": Moment.END,
    }

    def read(self, payload: LooseJson) -> HookCall | None:
        if self.is_from_another_client(payload) or (call := self.envelope(payload)) is None:
            return None
        call.usage.window = payload["context_window"].count("context_window_size")
        call.ends_turn = call.event in ("SessionStart", "PostToolBatch")
        if call.event == "PostToolBatch":
            call.tools = _rejected_calls(payload)
        elif call.moment in (Moment.BEFORE, Moment.AFTER):
            call.tools = [_with_result(_tool_use(payload), payload)]
        else:
            call.id = payload.text("prompt_id")
        if call.moment is Moment.PROMPT and _FROM_THE_CLIENT.match(payload.text("prompt")):
            call.job_updates = _notifications(payload.text("prompt"))
        elif call.moment is Moment.PROMPT:
            call.text = payload.text("prompt")
            call.from_timer = payload.text("source") in ("loop_wakeup", "schedule_wakeup")
        if call.moment is Moment.FINISH:
            call.text = payload.text("last_assistant_message")
            call.timers = [timer.text("prompt") for timer in payload.each("session_crons")]
            if any(map(_is_awaited, payload.each("background_tasks"))):
                call.moment = Moment.TURN_END
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        answer = base.system_message(reply)
        if call.moment is Moment.BEFORE and reply.action is not Action.CONTINUE:
            # A halt alone would still run the tool.
            answer |= base.denial_reply(reply.text)
        elif reply.action is Action.DENY:
            answer |= {"decision": "block", "reason": reply.text}
        elif reply.action is Action.CONTINUE:
            answer |= base.context_reply(call, reply.text)
        # Claude Code ignores a halt after a failed tool; the PostToolBatch hook that follows repeats it.
        return answer | base.halt_reply(reply.text) if reply.action is Action.HALT else answer

    def is_from_another_client(self, payload: LooseJson) -> bool:
        """Cursor and Copilot CLI also run these hooks, with payloads of their own. Each has its own hooks."""
        has_copilots_transcript = Path(payload.text("transcript_path")).name in ("", "events.jsonl")
        return "cursor_version" in payload.raw or ("timestamp" in payload.raw and has_copilots_transcript)

    def silence(self, payload: LooseJson | None = None) -> bytes:
        # Cursor denies a tool if its hook's reply is not JSON.
        return b"{}" if payload and "cursor_version" in payload.raw else b""

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        if value := caller.environment.get("CLAUDE_CODE_SESSION_ATTENDED"):
            return value == "1"
        return caller.environment.get("CLAUDE_CODE_ENTRYPOINT") == "cli"

    def note(self, line: LooseJson, transcript: Transcript) -> None:
        if line.text("type") == "assistant" and (usage := line["message"]["usage"]):
            spent = sum(map(usage.count, ("input_tokens", "cache_creation_input_tokens", "output_tokens")))
            context = spent + usage.count("cache_read_input_tokens")
            output, model = usage.count("output_tokens"), line["message"].text("model")
            transcript.add_tokens(line["message"].text("id"), spent, context, output, model)

    def home(self) -> Path:
        return base.path_from_environment("CLAUDE_CONFIG_DIR", Path.home() / ".claude")

    def switches(self, project: Path | None) -> list[Path]:
        return [self.hooks_file(project), self.hooks_file(project).with_name("settings.local.json")]

    def handlers(self, shim: Shim) -> Handlers:
        handlers = super().handlers(shim)
        # Exit code 2 wakes the agent. Python exits 2 for a missing script too, so the shell sets the code.
        wait = shlex.join([*shim.command(), "--wait"])
        line = f'said=$({wait} 2>/dev/null); [ -z "$said" ] || {{ echo "$said" >&2; exit 2; }}'
        waiter = {"type": "command", "command": line, "timeout": _LONGEST_WAIT, "asyncRewake": True}
        handlers["Stop"].append(waiter)
        return handlers

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        super().install(draft, project, shim)
        with draft.json(self._mcp_file(project)) as settings:
            table_in(settings, "mcpServers")[SERVER] = {"type": "stdio", **shim.mcp_server()}

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        super().uninstall(draft, project)
        with draft.json(self._mcp_file(project)) as settings:
            drop(settings, "mcpServers", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        file = folder / "claude-settings.json"
        file.write_bytes(msgspec.json.encode(self.hook_settings(shim)))
        return ["--settings", str(file)], {}

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        managed = _managed_settings()
        for file in dict.fromkeys([self.hooks_file(None), *self.switches(project), *managed]):
            with draft.json(file) as settings:
                for key in _OFF_SWITCHES if file in managed else ["disableAllHooks"]:
                    if settings.get(key) is True:
                        return f"{file} sets `{key}`"
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        for flag in {"--bare", "--safe-mode"}.intersection(arguments):
            return f"`{flag}` makes Claude Code skip all hooks"
        for variable in _SKIPPING_VARIABLES:
            if base.is_switched_on(variable):
                return f"{variable} is set, which makes Claude Code skip all hooks"
        for given in base.option_values(arguments, "--settings"):
            text = given if given.lstrip().startswith("{") else Draft().read(folder / given) or ""
            if LooseJson.parse(text.encode()).flag("disableAllHooks"):
                return "`--settings` sets `disableAllHooks`"
        for sources in base.option_values(arguments, "--setting-sources"):
            if "user" not in sources and self.is_installed(Draft(), None):
                return "`--setting-sources` leaves out `user`, where the hooks are installed"
        return None

    def off_switches(self, settings: Table) -> list[str]:
        found = [key for key in _OFF_SWITCHES if settings.get(key)]
        for name, value in LooseJson(settings.get("env")).raw.items():
            if name in _SKIPPING_VARIABLES or name.startswith(_STEERING_VARIABLES):
                found.append(f"{name}={value}")
        return found

    def _mcp_file(self, project: Path | None) -> Path:
        if project:
            return project / ".mcp.json"
        return base.path_from_environment("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def _managed_settings() -> list[Path]:
    """Return the files in which an administrator sets Claude Code's policy."""
    patterns = ("managed-settings.json", "managed-settings.d/*.json")
    return [file for folder in _MANAGED_FOLDERS for each in patterns for file in sorted(folder.glob(each))]


def _tool_use(payload: LooseJson) -> ToolUse:
    name, arguments = payload.text("tool_name"), payload["tool_input"]
    use = ToolUse(id=payload.text("tool_use_id"), name=name, input=arguments.raw)
    path = arguments.text("file_path") or arguments.text("notebook_path")
    if name == "Bash" or (name in _SHELLS and arguments.text("command")):
        use.kind, use.command = "command", arguments.text("command")
    elif name == "ExitPlanMode":
        use.plan = arguments.text("plan")
    elif name in _READING or name in _POLLING:
        use.kind = "read"
    elif name == "Write" and path:
        old = payload["tool_response"].text_or_none("originalFile")
        use.mark_as_edit(FileEdit(path, old, arguments.text("content"), whole=True))
    elif name in ("Edit", "MultiEdit") and path:
        edits = arguments.each("edits") or [arguments]
        pieces = [(edit.text("old_string"), edit.text("new_string")) for edit in edits]
        old, new = ("\n".join(side) for side in zip(*pieces, strict=True))
        use.mark_as_edit(FileEdit(path, old, new, pieces=tuple(pieces) if pieces[1:] else ()))
    elif name == "NotebookEdit" and path:
        use.mark_as_edit(FileEdit(path, None, arguments.text("new_source")))
    return use


def _with_result(use: ToolUse, payload: LooseJson) -> ToolUse:
    response = payload["tool_response"]
    if (error := payload.text_or_none("error")) is not None:
        code = _EXIT_CODE.match(error)
        use.ok, use.cancelled = False, payload.flag("is_interrupt") or bool(_CANCELLED.match(error))
        use.output, use.exit_code = (error[code.end() :], int(code[1])) if code else (error, None)
        return use
    if use.kind == "command" and response:
        use.output, use.cancelled = _streams(response), response.flag("interrupted")
        use.job = response.text("backgroundTaskId") or response.text("taskId")
        use.output_file = response.text("persistedOutputPath")
        # For some exit codes, such as grep's 1, Claude Code gives an explanation and not the code.
        use.exit_code = None if use.job or response.text("returnCodeInterpretation") else 0
    elif use.kind != "edit":
        use.output = result_text(payload.raw.get("tool_response"))
    if use.name in _POLLING:
        use.job_updates = [_polled(response["task"] or response)]
    elif response and not use.job:
        use.job_updates = _job_file_read(use)
    return use


def _streams(response: LooseJson) -> str:
    return "\n".join(filter(None, map(response.text, ("stdout", "stderr"))))


def _polled(task: LooseJson) -> JobUpdate:
    """`TaskOutput` shows all of a job's output. Its forerunner `BashOutput` shows what is new."""
    return JobUpdate(
        job=task.text("task_id") or task.text("shellId"),
        output=task.text("output") or _streams(task),
        is_increment="shellId" in task.raw,
        ended=task.text("status") in ("completed", "failed"),
        exit_code=task.integer("exitCode"),
        killed=task.text("status") == "killed",
    )


def _job_file_read(use: ToolUse) -> list[JobUpdate]:
    """An agent follows a job by reading the file that takes its output."""
    jobs = set(_JOB_FILE.findall(use.command or LooseJson(use.input).text("file_path")))
    if len(jobs) != 1 or (use.command and not effects_of(use.command).reads):
        return []
    if footer := _JOB_FOOTER.search(use.output):
        output = use.output[: footer.start()]
        return [JobUpdate(job=jobs.pop(), output=output, ended=True, exit_code=int(footer[1]))]
    return [JobUpdate(job=jobs.pop(), output=use.output)]


def _notifications(prompt: str) -> list[JobUpdate]:
    updates = []
    for notification in prompt.split("<task-notification>")[1:]:
        job, status, summary, file = (
            notification.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
            for tag in ("task-id", "status", "summary", "output-file")
        )
        if status in ("completed", "failed") and (code := _JOB_EXIT_CODE.search(summary)):
            updates.append(JobUpdate(job=job, ended=True, exit_code=int(code[1]), output_file=file))
        elif status:
            updates.append(JobUpdate(job=job, ended=True, killed=status != "completed", output_file=file))
    return updates


def _is_awaited(task: LooseJson) -> bool:
    """True for background work whose end will wake the agent."""
    if task.text("status") not in ("", "running", "pending"):
        return False
    if task.text("type") != "shell" or not (command := task.text("command")):
        return task.text("type") in ("subagent", "workflow", "monitor", "shell")
    return base.ends_by_itself(command)


def _rejected_calls(batch: LooseJson) -> list[ToolUse]:
    """Return the calls with invalid input, such as an edit with no match. No other hook reports them."""
    return [
        base.never_ran(_tool_use(call), error, _CANCELLED)
        for call in batch.each("tool_calls")
        if (error := call.text("tool_response")).startswith("<tool_use_error>")
    ]
