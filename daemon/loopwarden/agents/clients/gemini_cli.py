"""Gemini CLI."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from loopwarden.agents.calls import Action, FileEdit, HookCall, HookProcess, JobUpdate, Moment, Reply, ToolUse
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, CommandHookClient, Json
from loopwarden.agents.clients.formats import LooseJson, Transcript, call_digest
from loopwarden.agents.install import Shim, add_hooks, is_ours
from loopwarden.agents.install.draft import Draft, Table, drop, table_in, value_in

_READING = frozenset(
    {"read_file", "read_many_files", "list_directory", "glob", "grep_search", "search_file_content"}
    | {"read_background_output", "list_background_processes"}
)
_WRAPPING = re.compile(r"\A<untrusted_context(?: [^>\n]*)?>\n|\n</untrusted_context>\Z")
_CANCELLED = re.compile(r"(?:Command was|Operation) cancelled by user|\[Operation Cancelled\]")
_IN_BACKGROUND = re.compile(r"Command (?:moved to background \(|is running in background\. )PID: (\d{1,9})")
_EXITED = re.compile(r"^- \[PID (\d+)\] EXITED: .*\(Exit Code: (\d{1,9})\)$", re.MULTILINE)
_LOG_HEADING = re.compile(r"\A(?:Full Log Output|Showing last \d+ of \d+ lines):\n")
_FOOTER = re.compile(r"(Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")
_SYSTEM_SETTINGS = Path("/etc/gemini-cli/settings.json")
_WINDOW = 1_048_576
"""The context window of every Gemini model. Neither the payload nor the transcript gives it."""


class GeminiCli(CommandHookClient):
    name = "gemini-cli"
    title = "Gemini CLI"
    program = "gemini"
    reads_comments = True
    turns_in_transcript = True
    transcript_markers = (b'"tokens"',)
    moments = {  # noqa: RUF012
        "SessionStart": Moment.START,
        "BeforeAgent": Moment.PROMPT,
        "BeforeTool": Moment.BEFORE,
        "AfterTool": Moment.AFTER,
        "AfterAgent": Moment.FINISH,
        "SessionEnd": Moment.END,
    }

    def read(self, payload: LooseJson) -> HookCall | None:
        if (call := self.envelope(payload)) is None:
            return None
        call.id = payload.text("timestamp")
        call.reaches_model = call.moment is not Moment.BEFORE
        if call.moment in (Moment.BEFORE, Moment.AFTER):
            call.tools = [_tool_use(payload)]
        else:
            call.text = payload.text("prompt" if call.moment is Moment.PROMPT else "prompt_response")
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        answer = base.system_message(reply)
        if reply.action is Action.HALT:
            return answer | base.halt_reply(reply.text)
        if reply.action is Action.DENY:
            return answer | {"decision": "deny", "reason": reply.text}
        if reply.text and (failed := [use for use in call.tools if not use.ok]):
            # Gemini CLI drops added context after a tool's error, but shows a denial's reason in its place.
            return answer | {"decision": "deny", "reason": f"{failed[0].output}\n\n{reply.text}"}
        return answer | base.context_reply(call, reply.text)

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        process = self.process_above(caller.pid)
        return process is not None and process.is_interactive("-p", "--prompt")

    def note(self, line: LooseJson, transcript: Transcript) -> None:
        if line.text("type") == "gemini" and (tokens := line["tokens"]):
            total, output = tokens.count("total"), tokens.count("output") + tokens.count("thoughts")
            transcript.add_tokens(
                line.text("id"), total - tokens.count("cached"), total, output, line.text("model")
            )
            transcript.usage.window = _WINDOW if line.text("model").startswith("gemini-") else 0
            transcript.final_message = line.text("content")

    def job_has_ended(self, job: str) -> bool:
        return base.describe_process(int(job)) is None

    def timeout(self, moment: Moment) -> int:
        return 1000 * super().timeout(moment)

    def home(self) -> Path:
        return base.path_from_environment("GEMINI_CLI_HOME", Path.home()) / ".gemini"

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        super().install(draft, project, shim)
        with draft.json(self.hooks_file(project)) as settings:
            table_in(settings, "mcpServers")[SERVER] = shim.mcp_server()

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        super().uninstall(draft, project)
        with draft.json(self.hooks_file(project)) as settings:
            drop(settings, "mcpServers", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        """Extra settings files must be root's, so the run gets a home of links to the user's own."""
        mirror, file = folder / "gemini-home" / ".gemini", self.hooks_file(None)
        mirror.mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in self.home().glob("*"):
            if entry != file and not os.path.lexists(mirror / entry.name):
                (mirror / entry.name).symlink_to(entry)
        with Draft().json(file) as settings:
            add_hooks(settings, self.handlers(shim))
        (mirror / file.name).write_text(json.dumps(settings))
        return [], {"GEMINI_CLI_HOME": str(mirror.parent)}

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        system = base.path_from_environment("GEMINI_CLI_SYSTEM_SETTINGS_PATH", _SYSTEM_SETTINGS)
        for file in dict.fromkeys([self.hooks_file(None), self.hooks_file(project), system]):
            with draft.json(file) as settings:
                for switch in self.off_switches(settings):
                    return f"{file} {switch}"
        return None

    def off_switches(self, settings: Table) -> list[str]:
        found = []
        if value_in(settings, "hooksConfig", "enabled") is False:
            found.append("sets `hooksConfig.enabled` to false")
        # A hook that has no name is listed by its command.
        disabled = value_in(settings, "hooksConfig", "disabled")
        if isinstance(disabled, list) and any(is_ours({"command": name}) for name in disabled):
            found.append("lists loopwarden's hooks in `hooksConfig.disabled`; see `/hooks` in Gemini CLI")
        return found

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        if "--skip-trust" in arguments or self._trusts(folder.resolve()):
            return None
        return f"Gemini CLI does not trust {folder}, and runs no hooks in an untrusted folder"

    def _trusts(self, folder: Path) -> bool:
        if (text := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
            return text == "true"
        default = self.home() / "trustedFolders.json"
        file = base.path_from_environment("GEMINI_CLI_TRUSTED_FOLDERS_PATH", default)
        with Draft().json(self.hooks_file(None)) as settings, Draft().json(file) as levels:
            if value_in(settings, "security", "folderTrust", "enabled") is False:
                return True
        # The longest entry that contains the folder decides.
        for path in sorted(levels, key=len, reverse=True):
            top = Path(path).parent if levels[path] == "TRUST_PARENT" else Path(path)
            if folder.is_relative_to(top.resolve()):
                return bool(levels[path] != "DO_NOT_TRUST")
        return False


def _tool_use(payload: LooseJson) -> ToolUse:
    name, arguments, response = payload.text("tool_name"), payload["tool_input"], payload["tool_response"]
    digest = call_digest(name, arguments.raw)
    text = response.text("llmContent") or "\n".join(part.text("text") for part in response.each("llmContent"))
    use = ToolUse(id=digest, name=name, input=arguments.raw, delegates=name == "invoke_agent")
    use.output, use.ok = _WRAPPING.sub("", text), not response["error"]
    use.cancelled = bool(_CANCELLED.match(use.output))
    path = arguments.text("file_path")
    if name == "run_shell_command":
        use.kind, use.command, use.folder = "command", arguments.text("command"), arguments.text("dir_path")
        if started := _IN_BACKGROUND.match(use.output):
            use.job = started[1]
        elif use.ok:
            use.output, use.exit_code = _shell_result(use.output)
    elif name == "replace" and path:
        use.mark_as_edit(FileEdit(path, arguments.text("old_string"), arguments.text("new_string")))
    elif name == "write_file" and path:
        old = response["returnDisplay"].text_or_none("originalContent")
        use.mark_as_edit(FileEdit(path, old, arguments.text("content"), whole=True))
    elif name in _READING:
        use.kind, use.job_updates = "read", _job_updates(use)
    return use


def _job_updates(use: ToolUse) -> list[JobUpdate]:
    """One tool shows a job's output, and another its exit code."""
    if use.name == "list_background_processes":
        exited = _EXITED.findall(use.output)
        return [JobUpdate(job=job, ended=True, exit_code=int(code)) for job, code in exited]
    if use.name == "read_background_output" and use.ok:
        job = str(LooseJson(use.input).integer("pid"))
        return [JobUpdate(job=job, output=_LOG_HEADING.sub("", use.output))]
    return []


def _shell_result(text: str) -> tuple[str, int | None]:
    """Return the output and exit code. A finished command starts with `Output:`, and omits a code of 0."""
    if not text.startswith("Output: "):
        return text, None
    lines, footer = text.removeprefix("Output: ").split("\n"), {}
    while len(lines) > 1 and (found := _FOOTER.fullmatch(lines[-1])) and found[1] not in footer:
        footer[found[1]] = found[2]
        lines.pop()
    code = footer.get("Exit Code", "" if "Signal" in footer else "0")
    exit_code = int(code) if re.fullmatch(r"\d{1,9}", code) else None
    return "" if lines == ["(empty)"] else "\n".join(lines), exit_code
