"""opencode 1 and 2. They have no command hooks, so a plugin (opencode_plugin.js) calls the shim."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from loopwarden.agents.calls import (
    Action,
    FileEdit,
    HookCall,
    HookProcess,
    JobUpdate,
    Moment,
    Reply,
    ToolUse,
    Usage,
)
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, AgentClient, Json, Process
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
    "session.finishing": Moment.FINISH,
    "shell.ended": Moment.AFTER,
    "session.deleted": Moment.END,
}
_READING = frozenset({"read", "glob", "grep", "list", "lsp"})
_CANCELLED = re.compile(r"Tool execution aborted|The user (?:rejected permission|dismissed)")
_COUNTS = ("tokens", "context", "window", "output_tokens", "cached_tokens")
_NOT_INTERACTIVE = ("run", "serve", "github", "api", "acp")
_OUR_CODE = re.compile(r"\btools\W{1,2}loopwarden")
_SWITCHES = ("loopwarden", "*", "-loopwarden", "-*")
_VERSION_SECONDS = 30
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
        elif event == "shell.ended":
            job, code, ended = properties.text("shellID"), properties.integer("exit"), properties.text("text")
            call.job_updates = [
                JobUpdate(job=job, output=ended, ended=True, exit_code=code, killed=code is None)
            ]
        elif event == "session.finishing":
            call.id, call.text = arguments.text("messageID"), output.text("text")
            if any(map(_is_awaited, arguments.each("background"))):
                call.moment = Moment.TURN_END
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
            # opencode 1 reports one finish up to three times, and the halt is shown only once.
            halt = reply.text if call.event in ("step.finished", "session.finishing") else ""
            return {"show": shown} if (shown := f"{halt}\n{reply.for_person}".strip()) else {}
        if reply.action is Action.HALT:
            how = "throw" if call.moment is Moment.PROMPT else how
            return {"abort": True, "show": reply.text, how: reply.text}
        return {key: text for key, text in ((how, reply.text), ("show", reply.for_person)) if text}

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        process = self.process_above(caller.pid)
        programs = self._served_by(process, call.folder) or ([process] if process else [])
        return bool(programs) and all(each.is_interactive(*_NOT_INTERACTIVE) for each in programs)

    def scripted_run(self, caller: HookProcess, folder: str = "") -> Process | None:
        served = self._served_by(self.process_above(caller.pid), folder)
        return served[0] if len(served) == 1 and "run" in served[0].words else None

    def _served_by(self, server: Process | None, folder: str) -> list[Process]:
        """Return the programs that may have sent a prompt to a server of opencode 2, which runs the plugin.

        A private server is the child of its program. The shared one serves all that work in the folder.
        """
        if server is None or "serve" not in server.words:
            return []
        if "--stdio" in server.words:
            return list(filter(None, [self.process_above(server.parent)]))
        found = base.processes_in(Path(folder), self.program) if "--service" in server.words else []
        return [each for each in found if "serve" not in each.words]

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

    def launch(
        self, command: Sequence[str], shim: Shim | None, folder: Path
    ) -> tuple[list[str], dict[str, str]]:
        words, variables = super().launch(command, shim, folder)
        if major_version(command[0]) < 2:
            return words, variables
        if shim:
            # In version 2 the run's folder takes the place of the user's, so it links to all that is there.
            own = base.path_from_environment("OPENCODE_CONFIG_DIR", self.home())
            for entry in [*own.glob("*"), *own.glob("plugins/*")]:
                if not os.path.lexists(link := folder / "opencode" / entry.relative_to(own)):
                    link.symlink_to(entry)
        # The shared server would not get the run's variables, and would work on after the run is stopped.
        if "--standalone" not in words:
            words.insert(words.index("run") + 1 if "run" in words else 1, "--standalone")
        return words, variables

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        configs = dict.fromkeys([self._config(None), self._config(project)])
        for file in (each.with_suffix(suffix) for each in configs for suffix in (".json", ".jsonc")):
            with draft.json(file, trailing_commas=True) as settings:
                listed = settings.get("plugins")
            last = [each for each in listed if each in _SWITCHES][-1:] if isinstance(listed, list) else []
            if last and last[0].startswith("-"):
                return f"{file} switches the plugin off with `{last[0]}` in `plugins`"
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        if "--pure" in arguments or base.is_switched_on("OPENCODE_PURE"):
            return (
                f"{'`--pure`' if '--pure' in arguments else 'OPENCODE_PURE'} makes opencode skip all plugins"
            )
        for server in base.option_values(arguments, "--attach", "--server"):
            return f"the agent would work in the server at {server}, which this run cannot hook"
        return None

    def is_installed(self, draft: Draft, project: Path | None) -> bool:
        return (draft.read(self.hooks_file(project)) or "").startswith(_HEADING)

    def _config(self, project: Path | None) -> Path:
        return (project or self.home()) / "opencode.json"


def major_version(program: str) -> int:
    """Ask the program. One that does not answer counts as version 1, and its run will show what is wrong."""
    try:
        asked = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return 1
    return int(found[1]) if (found := re.search(rb"(\d+)\.\d+\.\d+", asked.stdout)) else 1


def _is_awaited(work: LooseJson) -> bool:
    return work.text("kind") != "shell" or base.ends_by_itself(work.text("command"))


def _tool_use(call: LooseJson, arguments: LooseJson) -> ToolUse:
    name, path = call.text("tool"), arguments.text("filePath") or arguments.text("path")
    use = ToolUse(id=call.text("callID"), name=name, input=arguments.raw)
    if name in ("bash", "shell"):
        use.kind, use.command, use.folder = "command", arguments.text("command"), arguments.text("workdir")
    elif name == "edit" and path:
        use.mark_as_edit(FileEdit(path, arguments.text("oldString"), arguments.text("newString")))
    elif name == "write" and path:
        use.mark_as_edit(FileEdit(path, None, arguments.text("content"), whole=True))
    elif name in ("apply_patch", "patch") and (changes := edits_in_patch(arguments.text("patchText"))):
        use.mark_as_edit(*changes)
    elif name in _READING:
        use.kind = "read"
    elif name == "execute" and _OUR_CODE.search(arguments.text("code")):
        # In version 2, the model calls MCP tools from JavaScript.
        use.name = f"{SERVER}_{name}"
    return use


def _with_result(use: ToolUse, result: LooseJson) -> ToolUse:
    if (error := result.text_or_none("error")) is not None:
        return base.never_ran(use, error, _CANCELLED)
    use.job = result.text("job")
    text = result.text("output") or result_text(result.raw.get("content"))
    use.output, use.exit_code = "" if text == "(no output)" else text, result["metadata"].integer("exit")
    has_no_result = use.kind == "command" and use.exit_code is None
    use.cancelled = has_no_result and "User aborted the command" in text[-200:]
    return use
