"""Codex CLI."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

import msgspec

from loopwarden.agents.calls import WAKE_UP, Action, HookCall, HookProcess, Moment, Reply, ToolUse
from loopwarden.agents.clients import base
from loopwarden.agents.clients.base import SERVER, CommandHookClient, Json
from loopwarden.agents.clients.formats import LooseJson, Transcript, edits_in_patch, result_text
from loopwarden.agents.install import Shim, all_handlers, is_ours, our_handlers
from loopwarden.agents.install.draft import Draft, Table, WrongShape, drop, value_in

_TRUST_TABLE = ("hooks", "state")
_READING = frozenset({"view_image", "read_file", "list_dir", "grep_files", "read_mcp_resource"})
_CANCELLED = re.compile(r"(?:Wall time: .*\n)?(?:aborted|(?:exec command |patch )?rejected) by user")
_OWN_APPS = frozenset({"codex_vscode", "codex-tui", "codex_cli_rs", "Codex Desktop"})
_LONGEST_FIRST_LINE = 1024 * 1024
_COMMAND_LINE = Path("/<session-flags>/config.toml")
"""The file that Codex names for settings given with ``-c``."""
_FEATURES = ("hooks", "codex_hooks")
"""The present and the former name of the feature that runs hooks."""
_REQUIREMENTS = Path("/etc/codex/requirements.toml")
_LOCKED = "Codex cannot be halted, so its tools are locked. It spends tokens until it ends its turn."


class Codex(CommandHookClient):
    name = "codex"
    title = "Codex"
    program = "codex"
    hooks_file_name = "hooks.json"
    trusts_by_position = True
    can_halt = False
    script_arguments = frozenset({"exec", "e"})
    silent_on_failed_edits = True
    turns_in_transcript = True
    transcript_markers = (b'"token_count"', b'"CommandExecution"')
    moments = {  # noqa: RUF012
        "SessionStart": Moment.START,
        "UserPromptSubmit": Moment.PROMPT,
        "PreToolUse": Moment.BEFORE,
        "PostToolUse": Moment.AFTER,
        "SubagentStop": Moment.TURN_END,
        "Stop": Moment.FINISH,
        "SessionEnd": Moment.END,
    }

    def read(self, payload: LooseJson) -> HookCall | None:
        if (call := self.envelope(payload)) is None:
            return None
        call.usage.model = payload.text("model")
        if call.moment in (Moment.BEFORE, Moment.AFTER):
            call.tools = [_tool_use(payload)]
        else:
            call.id = payload.text("turn_id")
            call.text = payload.text("prompt" if call.moment is Moment.PROMPT else "last_assistant_message")
        return call

    def reply(self, call: HookCall, reply: Reply) -> Json:
        """Never send `continue: false`: together with a denial, it makes Codex run the tool."""
        if reply.action is Action.CONTINUE:
            return base.system_message(reply) | base.context_reply(call, reply.text)
        if reply.action is Action.HALT and call.moment is Moment.BEFORE:
            text = f"{reply.text}\n{base.TOOLS_LOCKED}"
            return {"systemMessage": _LOCKED} | base.denial_reply(text)
        if call.moment is Moment.BEFORE:
            return base.denial_reply(reply.text)
        if reply.action is Action.DENY or call.moment is Moment.PROMPT:
            return base.system_message(reply) | {"decision": "block", "reason": reply.text}
        return {"systemMessage": f"{reply.text}\n{reply.for_person}".rstrip()}

    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        # `codex exec resume` is scripted, even if the session began at the keyboard.
        if self.scripted_run(caller):
            return False
        with suppress(OSError, ValueError):
            if Path(call.transcript).is_file():
                with Path(call.transcript).open("rb") as file:
                    begun = LooseJson.parse(file.readline(_LONGEST_FIRST_LINE))["payload"]
                return is_interactive(begun)
        return False

    def note(self, line: LooseJson, transcript: Transcript) -> None:
        info, item = line["payload"]["info"], line["payload"]["item"]
        if (code := item.integer("exit_code")) is not None:
            output = item.text_or_none("aggregated_output")
            transcript.note_result(item.text("id"), code, output, folder_of_item(item))
        if last := info["last_token_usage"]:
            total, used = info["total_token_usage"].count("total_tokens"), last.count("total_tokens")
            spent = used - last.count("cached_input_tokens")
            transcript.add_tokens(str(total), spent, used, last.count("output_tokens"))
            transcript.usage.window = info.count("model_context_window")

    def wake_command(self, session: str, caller: HookProcess) -> list[str]:
        process = self.process_above(caller.pid)
        own = process.words[0] if process else ""
        is_own_path = Path(own).name == self.program and Path(own).is_absolute()
        if (program := own if is_own_path else shutil.which(self.program)) is None:
            return []
        homes = [f"{name}={value}" for name, value in caller.environment.items() if name.endswith("HOME")]
        return ["env", *homes, program, "queue", f"--thread={session}", f"--message={WAKE_UP}"]

    def timeout(self, moment: Moment) -> int:
        # Codex caps this time-out at 3 s before it hashes the hook, so our hash must use 3 too.
        return 3 if moment is Moment.END else super().timeout(moment)

    def home(self) -> Path:
        default = Path.home() / ".codex"
        chosen = base.path_from_environment("CODEX_HOME", default)
        # Trust is keyed by the path as Codex spells it, and Codex resolves links only in CODEX_HOME.
        return default if chosen == default else chosen.resolve()

    def switches(self, project: Path | None) -> list[Path]:
        return [self.hooks_file(project), self._config(project)]

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        super().install(draft, project, shim)
        with draft.toml(self._config(project)) as config:
            _put(config, ("mcp_servers", SERVER), shim.mcp_server())

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        file = self.hooks_file(project)
        with draft.json(file) as before:
            pass
        super().uninstall(draft, project)
        with draft.json(file) as after, draft.toml(self._config(None)) as config:
            _forget_trust(config, file, before, after)
        with draft.toml(self._config(project)) as config:
            drop(config, "mcp_servers", SERVER)

    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        """Trust only our hooks; `--dangerously-bypass-hook-trust` would trust everyone's."""
        settings = self.hook_settings(shim)
        _record_trust(settings, _COMMAND_LINE, self.hook_settings(shim))
        return ["-c", f"hooks={_inline(settings['hooks'])}"], {}

    def trust(self, draft: Draft, project: Path | None) -> None:
        with draft.json(self.hooks_file(project)) as hooks, draft.toml(self._config(None)) as config:
            _record_trust(config, self.hooks_file(project), hooks)
            if project:
                _put(config, ("projects", str(project), "trust_level"), "trusted")

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        for file in dict.fromkeys([self._config(None), self._config(project)]):
            with draft.toml(file) as config:
                for feature in _FEATURES:
                    if value_in(config, "features", feature) is False:
                        return f"{file} sets `features.{feature} = false`"
        with draft.toml(_REQUIREMENTS) as policy:
            if policy.get("allow_managed_hooks_only"):
                return f"{_REQUIREMENTS} sets `allow_managed_hooks_only`"
        with draft.json(self.hooks_file(project)) as hooks, draft.toml(self._config(None)) as config:
            keys = [_trust_key(self.hooks_file(project), *place) for *place, _ in our_handlers(hooks)]
            if any(value_in(config, *_TRUST_TABLE, key, "enabled") is False for key in keys):
                return "some of the hooks are switched off; see `/hooks` in Codex"
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        settings = {"".join(each.split()) for each in base.option_values(arguments, "-c", "--config")}
        for feature in _FEATURES:
            if feature in base.option_values(arguments, "--disable"):
                return f"`--disable {feature}` makes Codex skip all hooks"
            if f"features.{feature}=false" in settings:
                return f"`features.{feature}=false` makes Codex skip all hooks"
        return None

    def consents(self, settings: Table) -> list[object]:
        hashes = [(key, value_in(state, "trusted_hash")) for key, state in _entries(settings, *_TRUST_TABLE)]
        levels = [(key, value_in(project, "trust_level")) for key, project in _entries(settings, "projects")]
        return [each for each in (*hashes, *levels) if each[1] not in (None, "untrusted")]

    def off_switches(self, settings: Table) -> list[str]:
        states = _entries(settings, *_TRUST_TABLE)
        disabled = [key for key, state in states if value_in(state, "enabled") is False]
        features = _entries(settings, "features")
        return disabled + [key for key, on in features if "hooks" in key and on is False]

    def _config(self, project: Path | None) -> Path:
        return self.hooks_file(project).with_name("config.toml")


def is_interactive(session_meta: LooseJson) -> bool:
    """True if a person runs the session. Any program that embeds Codex has the source `vscode`."""
    source = session_meta.text("source")
    return source == "cli" or (source == "vscode" and session_meta.text("originator") in _OWN_APPS)


def _put(config: Table, keys: tuple[str, ...], value: object) -> None:
    """Set a value. Missing tables are added whole, so that none gets a heading with nothing under it."""
    first, *rest = keys
    if rest and first in config:
        if not isinstance(config[first], dict):
            raise WrongShape(f"`{first}` is not a table")
        _put(config[first], tuple(rest), value)
    elif value_in(config, *keys) != value:  # An equal value keeps its layout and comments.
        for key in reversed(rest):
            value = {key: value}
        config[first] = value


def folder_of_item(item: LooseJson) -> str:
    """Return the folder of a transcript's item, which Codex writes as a path or as a file URL."""
    folder = item.text("cwd")
    return unquote(folder.removeprefix("file://")) if folder.startswith("file://") else folder


def _entries(settings: Table, *keys: str) -> list[tuple[str, object]]:
    return list(LooseJson(value_in(settings, *keys)).raw.items())


def _inline(value: object) -> str:
    """Format the value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return msgspec.json.encode(value).decode()


def _tool_use(payload: LooseJson) -> ToolUse:
    name, arguments = payload.text("tool_name"), payload["tool_input"]
    use = ToolUse(id=payload.text("tool_use_id"), name=name, input=payload.raw.get("tool_input"))
    use.output = result_text(payload.raw.get("tool_response"))
    use.ok = not payload["tool_response"].flag("isError")
    use.cancelled = bool(_CANCELLED.match(use.output))
    if name == "Bash":
        use.kind, use.command, use.folder = "command", arguments.text("command"), arguments.text("workdir")
    elif name == "apply_patch" and (changes := edits_in_patch(arguments.text("command"))):
        use.mark_as_edit(*changes)
        use.ok = not use.output.startswith("Exit code: ") or use.output.startswith("Exit code: 0")
    elif name in _READING:
        use.kind = "read"
    return use


def _record_trust(config: Table, file: Path, hooks: Table) -> None:
    """Trust our hooks. Codex keeps a hash of each trusted hook, keyed by its file and position."""
    for event, group, number, handler in our_handlers(hooks):
        definition = {"event_name": _snake_case(event), "hooks": [{"async": False, **handler}]}
        text = json.dumps(definition, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = f"sha256:{sha256(text.encode()).hexdigest()}"
        _put(config, (*_TRUST_TABLE, _trust_key(file, event, group, number), "trusted_hash"), digest)


def _forget_trust(config: Table, file: Path, before: Table, after: Table) -> None:
    """Drop the trust in our hooks. The user's hooks then change position, so their trust is moved too."""
    theirs = [_trust_key(file, *place) for *place, handler in all_handlers(before) if not is_ours(handler)]
    now = [_trust_key(file, *place) for *place, _ in all_handlers(after)]
    for *place, _ in our_handlers(before):
        drop(config, *_TRUST_TABLE, _trust_key(file, *place))
    for old, new in zip(theirs, now, strict=True):
        if old != new and isinstance(state := value_in(config, *_TRUST_TABLE, old), dict):
            _put(config, (*_TRUST_TABLE, new), dict(state))
            drop(config, *_TRUST_TABLE, old)


def _trust_key(file: Path, *place: object) -> str:
    event, group, number = place
    return f"{file}:{_snake_case(str(event))}:{group}:{number}"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
