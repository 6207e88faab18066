"""Cursor. It needs a login to run, so this follows its documentation and was not tried with the program."""

import re
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from loopwarden.agents.calls import Action, FileEdit, HookCall, HookProcess, Moment, Reply, ToolUse
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, FlatHookClient, Json
from loopwarden.agents.clients.formats import LooseJson, result_text
from loopwarden.agents.install import Shim
from loopwarden.agents.install.draft import Draft, Table, drop, table_in

_READING = frozenset({"Read", "Grep", "Glob", "List", "ReadLints", "SemanticSearch"})
_WRITING = frozenset({"Write", "Edit", "StrReplace"})
_OUR_TOOLS = frozenset({"MCP:wait_for_notice", "MCP:log_attempt"})
"""Cursor leaves the server out of a tool's name. No other server is likely to have these tools."""
_EXIT_CODE = re.compile(r"(?:Command (?:failed|exited) with )?exit code:? (\d{1,9})", re.IGNORECASE)
_EDITOR_PROGRAMS = ("cursor", "Cursor")


class Cursor(FlatHookClient):
    name = "cursor"
    title = "Cursor"
    program = "cursor-agent"
    can_halt = False
    can_hook_one_run = False
    reads_comments = True
    script_arguments = frozenset({"-p", "--print"})
    measures = frozenset[str]()
    moments = {  # noqa: RUF012
        "sessionStart": Moment.START,
        "beforeSubmitPrompt": Moment.PROMPT,
        "preToolUse": Moment.BEFORE,
        "postToolUse": Moment.AFTER,
        "postToolUseFailure": Moment.AFTER,
        "afterFileEdit": Moment.AFTER,
        "afterAgentResponse": Moment.MESSAGE,
        "stop": Moment.FINISH,
        "sessionEnd": Moment.END,
    }

    def read(self, payload: LooseJson) -> HookCall | None:
        event, folder = payload.text("hook_event_name"), _folder(payload)
        session = payload.text("conversation_id") or payload.text("session_id")
        if event not in self.moments or not session or not folder:
            return None
        call = HookCall(moment=self.moments[event], event=event, session=session, folder=folder)
        call.id = payload.text("tool_use_id") or uuid4().hex
        call.reaches_model = event in ("postToolUse", "postToolUseFailure", "stop")
        if event == "afterFileEdit":
            call.tools = [_edit(ToolUse(id="", name="Write"), payload)]
        elif call.moment in (Moment.BEFORE, Moment.AFTER):
            call.tools = [_with_result(_tool_use(payload), payload)]
        elif event == "stop" and payload.text("status") in ("aborted", "error"):
            call.moment = Moment.TURN_END
        else:
            call.text = payload.text("prompt" if call.moment is Moment.PROMPT else "text")
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        if call.moment is Moment.BEFORE and reply.action is not Action.CONTINUE:
            text = f"{reply.text}\n{base.TOOLS_LOCKED}" if reply.action is Action.HALT else reply.text
            return {"permission": "deny", "agent_message": text, "user_message": text}
        if call.moment is Moment.PROMPT:
            return {"continue": False, "user_message": reply.text} if reply.action is Action.HALT else {}
        if call.moment is Moment.FINISH:
            return {"followup_message": reply.text} if reply.action is Action.DENY else {}
        return {"additional_context": reply.text} if reply.text else {}

    def silence(self, payload: LooseJson | None = None) -> bytes:
        return b"{}"

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        if process := self.process_above(caller.pid):
            return process.is_interactive(*self.script_arguments, "acp")
        return any(self.process_above(caller.pid, program) for program in _EDITOR_PROGRAMS)

    def home(self) -> Path:
        return Path.home() / ".cursor"

    def hooks_file(self, project: Path | None) -> Path:
        return (project / ".cursor" if project else self.home()) / "hooks.json"

    def handler(self, shim: Shim, moment: Moment) -> Table:
        handler: Table = {"command": shim.line(otherwise="{}"), "timeout": self.timeout(moment)}
        # Cursor would follow only five refusals. loopwarden has its own limit, `agents.max_refusals`.
        return {**handler, "loop_limit": None} if moment is Moment.FINISH else handler

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        super().install(draft, project, shim)
        with draft.json(self.hooks_file(project).with_name("mcp.json")) as settings:
            table_in(settings, "mcpServers")[SERVER] = {"type": "stdio", **shim.mcp_server()}

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        super().uninstall(draft, project)
        with draft.json(self.hooks_file(project).with_name("mcp.json")) as settings:
            drop(settings, "mcpServers", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        return [], {}

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        with draft.json(file := self.hooks_file(project)) as settings:
            if self.is_installed(draft, project) and "version" not in settings:
                return f"{file} has no `version`, without which Cursor does not load it"
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        with Draft().json(file := self.hooks_file(None)) as settings:
            for event in _unknown_events(settings):
                return f"{file} has the unknown event `{event}`, for which Cursor's CLI may ignore the file"
        return None

    def off_switches(self, settings: Table) -> list[str]:
        return _unknown_events(settings)

    def consents(self, settings: Table) -> list[object]:
        return [settings["version"]] if "version" in settings else []


def _unknown_events(settings: Table) -> list[str]:
    others = """subagentStart subagentStop beforeShellExecution afterShellExecution beforeMCPExecution
        afterMCPExecution beforeReadFile afterAgentThought preCompact beforeTabFileRead afterTabFileEdit
        workspaceOpen"""
    return sorted(LooseJson(settings.get("hooks")).raw.keys() - {*Cursor.moments, *others.split()})


def _folder(payload: LooseJson) -> str:
    """Return the workspace's root. Of several, take the one in which the call works."""
    listed, cwd = payload.raw.get("workspace_roots"), payload.text("cwd")
    folders = [*(listed if isinstance(listed, list) else ()), cwd]
    roots = [each for each in folders if isinstance(each, str) and each.startswith("/")]
    return next((root for root in roots if Path(cwd).is_relative_to(root)), roots[0] if roots else "")


def _tool_use(payload: LooseJson) -> ToolUse:
    name, arguments = payload.text("tool_name"), payload.nested("tool_input")
    use = ToolUse(id=payload.text("tool_use_id"), name=name, input=arguments.raw, delegates=name == "Task")
    if name == "Shell":
        use.kind, use.command = "command", arguments.text("command")
        use.folder = arguments.text("working_directory") or arguments.text("cwd") or payload.text("cwd")
    elif name in _WRITING:
        _edit(use, arguments)
    elif name == "Delete" and (path := _path(arguments)):
        use.mark_as_edit(FileEdit(path, None, "", whole=True, deletes=True))
    elif name in _READING:
        use.kind = "read"
    elif name in _OUR_TOOLS:
        use.name = name.replace("MCP:", f"{SERVER}_")
    return use


def _path(fields: LooseJson) -> str:
    return fields.text("file_path") or fields.text("path")


def _edit(use: ToolUse, fields: LooseJson) -> ToolUse:
    """Cursor reports an edit as a tool's result and as `afterFileEdit`. Only the path links the two."""
    if not (path := _path(fields)):
        return use
    edits = fields.each("edits") or [fields] * ("new_string" in fields.raw)
    if pieces := tuple((each.text("old_string"), each.text("new_string")) for each in edits):
        old, new = ("\n".join(side) for side in zip(*pieces, strict=True))
        use.mark_as_edit(FileEdit(path, old, new, pieces=pieces if pieces[1:] else ()))
    else:
        content = fields.text_or_none("content" if "content" in fields.raw else "contents")
        use.mark_as_edit(FileEdit(path, None, content, whole=content is not None))
    use.id, use.reported_twice = path, True
    return use


def _with_result(use: ToolUse, payload: LooseJson) -> ToolUse:
    result, failure = payload.nested("tool_output"), payload.text("failure_type")
    if payload.text("hook_event_name") == "postToolUseFailure":
        use.ok, use.output = False, payload.text("error_message")
        use.cancelled = payload.flag("is_interrupt") or failure == "permission_denied"
        if use.kind == "command" and failure != "timeout":
            use.exit_code = int(code[1]) if (code := _EXIT_CODE.match(use.output)) else 1
    elif use.kind == "command" and result:
        streams = "\n".join(filter(None, map(result.text, ("stdout", "stderr"))))
        use.output, use.exit_code = streams or result.text("output"), result.integer("exitCode")
    else:
        use.output = result_text(result.raw or payload.text("tool_output"))
    return use
