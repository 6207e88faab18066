"""opencode. It has no command hooks, so a plugin (opencode_plugin.js) passes its callbacks to the shim."""

import json
import os
import re
from pathlib import Path

from loopwarden.agents.calls import Action, FileEdit, HookCall, HookProcess, Moment, Reply, ToolUse, Usage
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, AgentClient, Json
from loopwarden.agents.clients.formats import LooseJson, edits_in_patch, result_text
from loopwarden.agents.install import HOOK_GONE_MESSAGE, Shim
from loopwarden.agents.install.draft import Draft, drop, table_in
from loopwarden.errors import BadSettings

_MOMENTS = {
    "session.created": Moment.START,
    "session.resumed": Moment.START,
    "chat.message": Moment.PROMPT,
    "tool.execute.before": Moment.BEFORE,
    "tool.execute.after": Moment.AFTER,
    "message.part.updated": Moment.AFTER,
    "experimental.text.complete": Moment.DRAFT,
    "step.finished": Moment.FINISH,
    "session.idle": Moment.FINISH,
    "session.deleted": Moment.END,
}
_READING = frozenset({"read", "glob", "grep", "list", "lsp"})
_CANCELLED = re.compile(r"Tool execution aborted|The user (?:rejected permission|dismissed)")
_COUNTS = ("tokens", "context", "window", "output_tokens", "cached_tokens")
_HEADING = "// Written by `loopwarden install`"


class Opencode(AgentClient):
    name = "opencode"
    title = "opencode"
    program = "opencode"
    hooks_file_name = "plugins/loopwarden.js"
    reads_comments = True
    measures = frozenset({"tokens", "cost"})

    def read(self, payload: LooseJson) -> HookCall | None:
        event, folder = payload.text("hook_event_name"), payload.text("directory")
        arguments, output, properties = payload["input"], payload["output"], payload["event"]["properties"]
        session = arguments.text("sessionID") or properties.text("sessionID")
        if event not in _MOMENTS or not session or not folder.startswith("/"):
            return None
        call = HookCall(moment=_MOMENTS[event], event=event, session=session, folder=folder)
        call.turn, call.may_be_aborted = payload.text("message"), event == "session.idle"
        call.child = bool(properties["info"].text("parentID"))
        # opencode's event bus does not wait for a plugin, so a reply to it could arrive at any time.
        call.reaches_model = not properties
        if usage := payload["usage"]:
            counts = {key: usage.count(key) for key in _COUNTS}
            call.usage = Usage(cost=usage.amount("cost"), model=usage.text("model"), **counts)
        if event == "message.part.updated":
            part, state = properties["part"], properties["part"]["state"]
            if state.text("status") != "error":
                return None
            call.tools = [base.never_ran(_tool_use(part, state["input"]), state.text("error"), _CANCELLED)]
        elif call.moment in (Moment.BEFORE, Moment.AFTER):
            call.tools = [_with_result(_tool_use(arguments, arguments["args"] or output["args"]), output)]
        elif call.moment is Moment.PROMPT:
            typed = [part.text("text") for part in output.each("parts") if not part.flag("synthetic")]
            call.id, call.text = output["message"].text("id"), "\n".join(filter(None, typed)) or None
        elif call.moment is Moment.DRAFT:
            call.id, call.text = arguments.text("partID"), output.text("text")
        else:
            call.id = payload["event"].text("id")
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        if call.moment is Moment.BEFORE and reply.action is not Action.CONTINUE:
            how = "throw"
        else:
            how = "append" if call.moment in (Moment.AFTER, Moment.PROMPT) else "prompt"
        if reply.action is Action.HALT and call.moment in (Moment.DRAFT, Moment.FINISH):
            # opencode reports one finish up to three times, and the halt is shown only once.
            halt = reply.text if call.event == "step.finished" else ""
            return {"show": shown} if (shown := f"{halt}\n{reply.for_person}".strip()) else {}
        if reply.action is Action.HALT:
            how = "throw" if call.moment is Moment.PROMPT else how
            return {"abort": True, "show": reply.text, how: reply.text}
        return {key: text for key, text in ((how, reply.text), ("show", reply.for_person)) if text}

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        if (process := self.process_above(caller.pid)) is None:
            return False
        return bool(process.terminal) and not {"run", "serve", "github"} & set(process.words)

    def home(self) -> Path:
        return base.path_from_environment("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"

    def plugin(self, shim: Shim) -> str:
        template = Path(__file__).with_name("opencode_plugin.js").read_text()
        template = template.replace("__GONE__", json.dumps(HOOK_GONE_MESSAGE))
        return template.replace("__COMMAND__", json.dumps(shim.command()))

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        file = self.hooks_file(project)
        if draft.read(file) is not None and not self.is_installed(draft, project):
            raise BadSettings(f"{file} was not written by loopwarden. Nothing was changed; rename it first.")
        draft.write(file, self.plugin(shim))
        server = shim.mcp_server()
        entry = {"type": "local", "command": [server["command"], *server["args"]]}
        with draft.json(self._config(project), trailing_commas=True) as settings:
            table_in(settings, "mcp")[SERVER] = entry | ({"environment": shim.pins} if shim.pins else {})

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        if self.is_installed(draft, project):
            draft.write(self.hooks_file(project), None)
        with draft.json(self._config(project), trailing_commas=True) as settings:
            drop(settings, "mcp", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        plugins = folder / "opencode" / "plugins"
        plugins.mkdir(parents=True, exist_ok=True)
        (plugins / "loopwarden.js").write_text(self.plugin(shim))
        # opencode also looks for the user's own instructions in that variable's folder, so link them there.
        instructions = base.path_from_environment("OPENCODE_CONFIG_DIR", self.home()) / "AGENTS.md"
        if instructions.exists() and not os.path.lexists(link := plugins.with_name(instructions.name)):
            link.symlink_to(instructions)
        return [], {"OPENCODE_CONFIG_DIR": str(plugins.parent)}

    def is_installed(self, draft: Draft, project: Path | None) -> bool:
        return (draft.read(self.hooks_file(project)) or "").startswith(_HEADING)

    def _config(self, project: Path | None) -> Path:
        return (project or self.home()) / "opencode.json"


def _tool_use(call: LooseJson, arguments: LooseJson) -> ToolUse:
    name, path = call.text("tool"), arguments.text("filePath")
    use = ToolUse(id=call.text("callID"), name=name, input=arguments.raw)
    if name == "bash":
        use.kind, use.command, use.folder = "command", arguments.text("command"), arguments.text("workdir")
    elif name == "edit" and path:
        use.mark_as_edit(FileEdit(path, arguments.text("oldString"), arguments.text("newString")))
    elif name == "write" and path:
        use.mark_as_edit(FileEdit(path, None, arguments.text("content"), whole=True))
    elif name == "apply_patch" and (changes := edits_in_patch(arguments.text("patchText"))):
        use.mark_as_edit(*changes)
    elif name in _READING:
        use.kind = "read"
    return use


def _with_result(use: ToolUse, result: LooseJson) -> ToolUse:
    text = result.text("output") or result_text(result.raw.get("content"))
    use.output, use.exit_code = "" if text == "(no output)" else text, result["metadata"].integer("exit")
    has_no_result = use.kind == "command" and use.exit_code is None
    use.cancelled = has_no_result and "User aborted the command" in text[-200:]
    return use
