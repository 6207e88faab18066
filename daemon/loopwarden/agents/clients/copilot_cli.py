"""GitHub Copilot CLI."""

import json
import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from loopwarden.agents.calls import (
    QUOTE_MARGIN,
    Action,
    FileEdit,
    HookCall,
    HookProcess,
    JobUpdate,
    Moment,
    Reply,
    ToolUse,
)
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, FlatHookClient, Json
from loopwarden.agents.clients.formats import LooseJson, Transcript, call_digest, edits_in_patch
from loopwarden.agents.install import HOOK_GONE_MESSAGE, Shim
from loopwarden.agents.install.draft import Draft, Table, drop, table_in

_EVENT_BY_FIELD = {
    "toolInput": "permissionRequest",
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "notification_type": "notification",
    "prompt": "userPromptSubmitted",
    "stopReason": "agentStop",
    "source": "sessionStart",
    "reason": "sessionEnd",
}
"""A payload does not name its event. The first of these fields that it has tells which one it is."""
_SHELLS = ("bash", "powershell")
_POLLING = frozenset({"read_bash", "read_powershell"})
_READING = frozenset({"view", "glob", "grep", "rg", "list_bash", "read_agent", "list_agents", *_POLLING})
_CANCELLED = re.compile(r"The user rejected|(?:The )?operation was (?:aborted|cancelled)", re.IGNORECASE)
_ENDED = re.compile(r"\n?<(?:shellId: \S+ completed|exited) with exit code (-?\d{1,9})>\s*\Z")
_RUNNING = re.compile(r"\n?<command [^<>\n]*shellId: ([\w.-]+)[^<>]*>\s*\Z")
_JOB_EXITED = re.compile(r"\(shellId: ([\w.-]+)\) has (?:exited with exit code (\d{1,9})|completed success)")
_SAVED = re.compile(r"Output too large to read at once .*Saved to: (/.*copilot-tool-output.*)")
_PAYLOAD_LAG_MS = 50
_MANAGED_FILE = Path("/etc/github-copilot/managed-settings.json")


class CopilotCli(FlatHookClient):
    name = "copilot-cli"
    title = "Copilot CLI"
    program = "copilot"
    turns_in_transcript = True
    transcript_markers = (b'"session.usage_record"', b'"assistant.message"', b'"hook.start"')
    moments = {  # noqa: RUF012
        "sessionStart": Moment.START,
        "userPromptSubmitted": Moment.PROMPT,
        "preToolUse": Moment.BEFORE,
        "permissionRequest": Moment.AFTER,
        "postToolUse": Moment.AFTER,
        "postToolUseFailure": Moment.AFTER,
        "notification": Moment.AFTER,
        "agentStop": Moment.FINISH,
        "sessionEnd": Moment.END,
    }

    def read(self, payload: LooseJson) -> HookCall | None:
        event = next((event for field, event in _EVENT_BY_FIELD.items() if field in payload.raw), "")
        parent, folder = payload.text("parentAgentId"), payload.text("cwd")
        if not event or not (session := parent or payload.text("sessionId")) or not folder.startswith("/"):
            return None
        call = HookCall(moment=self.moments[event], event=event, session=session, folder=folder)
        call.id, call.subagent = str(payload.raw.get("timestamp", "")), parent and payload.text("sessionId")
        call.transcript = payload.text("transcriptPath")
        if call.moment in (Moment.BEFORE, Moment.FINISH):
            # The model's latest response reaches the transcript about 0.1 s after the hook starts.
            call.transcript_time = payload.count("timestamp")
        if event in ("permissionRequest", "notification"):
            call.reaches_model, call.asks_permission = False, event == "permissionRequest"
            for job, code in _JOB_EXITED.findall(payload.text("message")):
                call.job_updates.append(JobUpdate(job=job, ended=True, exit_code=int(code or 0)))
        elif call.moment in (Moment.BEFORE, Moment.AFTER):
            if not payload.text("toolName"):
                return None
            call.tools = [_with_result(_tool_use(payload), payload)]
        elif call.moment is Moment.PROMPT and not payload.text("prompt").startswith("<system_notification>"):
            call.text = payload.text("prompt")
        elif call.moment is Moment.FINISH:
            # The last words are only in the transcript.
            call.moment, call.text = (Moment.TURN_END, None) if parent else (Moment.FINISH, "")
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        if call.asks_permission:
            halts = reply.action is Action.HALT
            return {"behavior": "deny", "interrupt": True, "message": reply.text} if halts else {}
        if call.moment is Moment.BEFORE and reply.action is not Action.CONTINUE:
            text = f"{reply.text}\n{base.TOOLS_LOCKED}" if reply.action is Action.HALT else reply.text
            return {"permissionDecision": "deny", "permissionDecisionReason": text}
        if reply.action is Action.DENY:
            # The person sees the reason too, so it carries their receipt, quoted like any other finding.
            receipt = [QUOTE_MARGIN + line for line in reply.for_person.splitlines()]
            return {"decision": "block", "reason": "\n".join([reply.text, *receipt])}
        if call.moment is Moment.FINISH:
            return _line_on_screen(f"{reply.text}\n{reply.for_person}".strip())
        return {"additionalContext": reply.text} if reply.text else _line_on_screen(reply.for_person)

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        process = self.process_above(caller.pid)
        return process is not None and process.is_interactive("-p", "--prompt", "--acp", "--server")

    def transcript_of(self, call: HookCall, caller: HookProcess) -> str:
        variables = caller.environment
        home = variables.get("COPILOT_HOME") or f"{variables.get('HOME', Path.home())}/.copilot"
        return call.transcript or f"{home}/session-state/{Path(call.session).name}/events.jsonl"

    def note(self, line: LooseJson, transcript: Transcript) -> None:
        kind, data, is_own = line.text("type"), line["data"], not line.text("agentId")
        if kind == "hook.start":
            transcript.written_until = max(transcript.written_until, _hook_time(line))
        elif kind == "assistant.message" and is_own:
            transcript.final_message = data.text("content")
        elif kind == "session.usage_record" and (usage := data["usage"]):
            output, context = usage.count("outputTokens"), transcript.usage.context
            total = usage.count("inputTokens") + output
            spent = total - usage.count("cacheReadTokens")
            transcript.add_tokens(line.text("id"), spent, total, output, usage.text("model"))
            if is_own:
                transcript.usage.window = usage.count("maxPromptTokens")
            else:  # A subagent has a context of its own.
                transcript.usage.context = context

    def home(self) -> Path:
        return base.path_from_environment("COPILOT_HOME", Path.home() / ".copilot")

    def hooks_file(self, project: Path | None) -> Path:
        return (project / ".github" if project else self.home()) / "hooks" / "loopwarden.json"

    def switches(self, project: Path | None) -> list[Path]:
        if project is None:
            return [self.hooks_file(None), self.home() / "settings.json", self.home() / "config.json"]
        folders, names = (".github/copilot", ".claude"), ("settings.json", "settings.local.json")
        return [self.hooks_file(project), *(project / folder / name for folder in folders for name in names)]

    def handler(self, shim: Shim, moment: Moment) -> Table:
        gone = json.dumps(_line_on_screen(HOOK_GONE_MESSAGE)) if moment is Moment.START else ""
        return {"type": "command", "bash": shim.line(otherwise=gone), "timeoutSec": self.timeout(moment)}

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        super().install(draft, project, shim)
        with draft.json(self._mcp_file(project)) as settings:
            table_in(settings, "mcpServers")[SERVER] = {"type": "local", **shim.mcp_server(), "tools": ["*"]}

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        super().uninstall(draft, project)
        with draft.json(self._mcp_file(project)) as settings:
            drop(settings, "mcpServers", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        plugin = folder / "copilot-plugin"
        plugin.mkdir(exist_ok=True)
        (plugin / "hooks.json").write_text(json.dumps(self.hook_settings(shim)))
        (plugin / "plugin.json").write_text(json.dumps({"name": SERVER, "hooks": "hooks.json"}))
        return ["--plugin-dir", str(plugin)], {}

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        for file in [*self.switches(None), *(self.switches(project) if project else ())]:
            with draft.json(file) as settings:
                if settings.get("disableAllHooks") is True:
                    return f"{file} sets `disableAllHooks`"
        with draft.json(_MANAGED_FILE) as policy:
            if policy.get("allowManagedHooksOnly") is True:
                return f"{_MANAGED_FILE} sets `allowManagedHooksOnly`"
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        for other in base.option_values(arguments, "--config-dir"):
            return f"`--config-dir` makes Copilot CLI look for hooks in {other}; set COPILOT_HOME instead"
        return None

    def project_obstacle(self, project: Path) -> str | None:
        with Draft().json(self.home() / "config.json") as state:
            trusted = state.get("trustedFolders")
        is_listed = isinstance(trusted, list) and any(project.is_relative_to(str(each)) for each in trusted)
        if is_listed or os.environ.get("COPILOT_ALLOW_ALL") == "true":
            return None
        return f"Copilot CLI does not trust {project} yet, and skips the hooks of such a project"

    def off_switches(self, settings: Table) -> list[str]:
        disabled = settings.get("disabledHooks")
        found = [str(each) for each in disabled] if isinstance(disabled, list) else []
        return found + ["disableAllHooks"] * bool(settings.get("disableAllHooks"))

    def _mcp_file(self, project: Path | None) -> Path:
        return project / ".github" / "mcp.json" if project else self.home() / "mcp-config.json"


def _hook_time(line: LooseJson) -> int:
    """In milliseconds. The line of ``preToolUse`` lacks the payload's time, which is just after its own."""
    if given := line["data"]["input"].count("timestamp"):
        return given
    try:
        return int(datetime.fromisoformat(line.text("timestamp")).timestamp() * 1000) + _PAYLOAD_LAG_MS
    except (ValueError, OverflowError):
        return 0


def _line_on_screen(text: str) -> Json:
    return {"type": "progress", "message": text} if text else {}


def _tool_use(payload: LooseJson) -> ToolUse:
    name, arguments = payload.text("toolName"), payload.nested("toolArgs")
    given = arguments.raw or payload.text("toolArgs")
    use, path = ToolUse(id=call_digest(name, given), name=name, input=given), arguments.text("path")
    patch = arguments.text("input") or arguments.text("patch") or payload.text("toolArgs")
    if name == "str_replace_editor":  # Some models get this one tool in place of view, create and edit.
        name = {"str_replace": "edit", "insert": "edit"}.get(command := arguments.text("command"), command)
    if name in _SHELLS:
        use.kind, use.command = "command", arguments.text("command")
    elif name == "edit" and path:
        use.mark_as_edit(FileEdit(path, arguments.text_or_none("old_str"), arguments.text("new_str")))
    elif name == "create" and path:
        use.mark_as_edit(FileEdit(path, None, arguments.text("file_text"), whole=True))
    elif name == "apply_patch" and (changes := edits_in_patch(patch)):
        use.mark_as_edit(*changes)
    elif name in _READING:
        use.kind = "read"
    return use


def _with_result(use: ToolUse, payload: LooseJson) -> ToolUse:
    result = payload["toolResult"]
    use.output, outcome = result.text("textResultForLlm"), result.text("resultType")
    if "error" in payload.raw or outcome not in ("", "success"):
        base.never_ran(use, payload.text("error") or use.output, _CANCELLED)
        use.cancelled |= outcome in ("denied", "rejected")
    elif use.kind == "command" or use.name in _POLLING:
        _read_shell_result(use)
    return use


def _read_shell_result(use: ToolUse) -> None:
    """A command that fails counts as a success. Its last line has the exit code, unless it runs on."""
    ended, running = _ENDED.search(use.output), _RUNNING.search(use.output)
    if footer := ended or running:
        use.output = use.output[: footer.start()]
    code, file = int(ended[1]) if ended else None, saved[1] if (saved := _SAVED.match(use.output)) else ""
    if use.kind == "command":
        use.exit_code, use.output_file, use.job = code, file, running[1] if running else ""
    else:
        job, output = LooseJson(use.input).text("shellId"), use.output
        use.job_updates = [
            JobUpdate(
                job=job, output=output, is_increment=True, output_file=file, ended=bool(ended), exit_code=code
            )
        ]
