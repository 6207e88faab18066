"""The interface of an agent client, with the behaviour that several clients share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from loopwarden.agents.calls import HookCall, HookProcess, Moment, Reply, ToolUse
from loopwarden.agents.clients.formats import LooseJson, Transcript
from loopwarden.agents.install import Handlers, Shim, add_hooks, our_handlers, remove_hooks
from loopwarden.agents.install.draft import Draft, Table
from loopwarden.evidence.shell import effects_of

_MAX_ANCESTORS = 6
Json = dict[str, Any]
PROBE_KEY = "loopwarden_probe"
"""In the test payload of ``doctor``: the id that the payload's outcome gets."""
SERVER = "loopwarden"
"""The name of the MCP entry."""
HOOK_SECONDS = 5
TOOLS_LOCKED = "Every tool that changes something is locked. End your turn now."


class Process(NamedTuple):
    pid: int
    parent: int
    words: list[str]
    terminal: str | None
    """The device that the process reads from, if that is a terminal."""

    def arguments_of(self, program: str) -> list[str] | None:
        """Return the arguments if the process runs this program, directly or under an interpreter."""
        for index, word in enumerate(self.words):
            if Path(word).name.lstrip(".").partition(".")[0] == program:
                return self.words[index + 1 :]
            if index and not word.startswith("-"):
                break
        return None

    def is_interactive(self, *script_arguments: str) -> bool:
        """True if the process reads from a terminal, and has none of these arguments."""
        return bool(self.terminal) and {word.split("=")[0] for word in self.words}.isdisjoint(
            script_arguments
        )


class AgentClient(ABC):
    """Reads one client's hook payloads, writes its replies, and installs its hooks.

    ``project`` is the folder of a project-level installation, or None for the user's own settings.
    """

    name: str
    title: str
    program: str
    hooks_file_name = "settings.json"
    """The file's path in the user's settings folder, or in a project's `.PROGRAM` folder."""
    can_halt = True
    can_hook_one_run = True
    """False if the client runs only the hooks that are installed in its settings."""
    script_arguments: frozenset[str] = frozenset()
    """The arguments that start a scripted run which hooks cannot halt, or which hides their messages."""
    reads_comments = False
    """True if the client accepts comments in its hooks file."""
    measures = frozenset({"tokens"})
    transcript_markers: tuple[bytes, ...] = ()
    """Only the transcript lines that hold one of these are passed to ``note``."""
    silent_on_failed_edits = False
    """True if no hook follows an edit that fails to apply."""
    turns_in_transcript = False
    """True if the transcript names each response of the model before the hooks of its calls run."""

    @abstractmethod
    def read(self, payload: LooseJson) -> HookCall | None:
        """Translate a payload. Return None if it is not understood."""

    @abstractmethod
    def reply(self, call: HookCall, reply: Reply) -> Json:
        """Translate a reply. It must never allow a tool explicitly, which would overrule the user's rules."""

    def encode(self, call: HookCall, reply: Reply) -> bytes:
        answer = self.reply(call, reply)
        return msgspec.json.encode(answer) if answer else self.silence()

    def silence(self, payload: LooseJson | None = None) -> bytes:
        """Return the reply that says nothing."""
        return b""

    def is_from_another_client(self, payload: LooseJson) -> bool:
        """True if another client has found this client's hooks in its settings, and is calling them."""
        return False

    def transcript_of(self, call: HookCall, caller: HookProcess) -> str:
        return call.transcript

    @abstractmethod
    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        """True if the session is interactive. This may block briefly."""

    def note(self, line: LooseJson, transcript: Transcript) -> None:  # noqa: B027
        """Update ``transcript`` from one of its lines."""

    def job_has_ended(self, job: str) -> bool:
        """True if a background command has ended, for a client whose polls do not say so."""
        return False

    def wake_command(self, session: str, caller: HookProcess) -> list[str]:
        """Return the command that wakes an idle session, for a client with no hook that waits."""
        return []

    def process_above(self, pid: int, program: str = "") -> Process | None:
        """Find the client's process among this process and its ancestors."""
        for _ in range(_MAX_ANCESTORS):
            if pid <= 1 or (process := describe_process(pid)) is None:
                break
            if process.arguments_of(program or self.program) is not None:
                return process
            pid = process.parent
        return None

    def scripted_run(self, caller: HookProcess, folder: str = "") -> Process | None:
        """Return the client's process if it was started with one of the ``script_arguments``."""
        process = self.process_above(caller.pid) if self.script_arguments else None
        return process if process and self.script_arguments.intersection(process.words) else None

    def print_on_terminal(self, caller: HookProcess, text: str, folder: str = "") -> None:
        """Print a line on the terminal of a scripted run, if it has one. Such a run hides hook messages."""
        if (process := self.scripted_run(caller, folder)) and process.terminal:
            line = "".join(each for each in f"{text}\n" if each.isprintable() or each == "\n")
            with suppress(OSError):
                handle = os.open(process.terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                with os.fdopen(handle, "wb", buffering=0) as terminal:
                    terminal.write(line.encode())

    @abstractmethod
    def home(self) -> Path:
        """Return the folder of the user's settings."""

    def hooks_file(self, project: Path | None) -> Path:
        return (project / f".{self.program}" if project else self.home()) / self.hooks_file_name

    def switches(self, project: Path | None) -> list[Path]:
        """Return the files in which the hooks could be switched off."""
        return [self.hooks_file(project)]

    @abstractmethod
    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None: ...

    @abstractmethod
    def uninstall(self, draft: Draft, project: Path | None) -> None: ...

    @abstractmethod
    def is_installed(self, draft: Draft, project: Path | None) -> bool: ...

    @abstractmethod
    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        """Return the leading arguments and the variables that hook a single run. Files go in ``folder``."""

    def launch(
        self, command: Sequence[str], shim: Shim | None, folder: Path
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the variables of a driven run. ``shim`` is None if hooks are installed."""
        arguments, variables = self.hook_one_run(shim, folder) if shim else ([], {})
        return [command[0], *arguments, *command[1:]], variables

    def trust(self, draft: Draft, project: Path | None) -> None:  # noqa: B027
        """Record that the user trusts the installed hooks, if the client asks for that."""

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        """Describe a setting that keeps all hooks from running, if there is one."""
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        """Describe what would keep the hooks from running with these arguments in this folder."""
        return None

    def project_obstacle(self, project: Path) -> str | None:
        """Describe what keeps the project's own hooks from running, although the user's would."""
        return None

    def weakens(self, file: Path, before: Draft, after: Draft) -> bool:
        """True if this change to one of the ``switches`` removes our hooks or switches them off.

        Raises BadSettings if the file cannot be parsed.
        """
        return before.read(file) != after.read(file)


class CommandHookClient(AgentClient):
    """A client that runs a command for each event, as listed in the ``hooks`` table of a JSON file."""

    moments: dict[str, Moment]
    """The client's events that loopwarden subscribes to."""
    trusts_by_position = False
    """True if the client stops trusting a hook that moves within its file."""

    def handlers(self, shim: Shim) -> Handlers:
        return {event: [self.handler(shim, moment)] for event, moment in self.moments.items()}

    def handler(self, shim: Shim, moment: Moment) -> Table:
        command = shim.line(at_start=moment is Moment.START)
        return {"type": "command", "command": command, "timeout": self.timeout(moment)}

    def add_hooks(self, settings: Table, shim: Shim) -> None:
        add_hooks(settings, self.handlers(shim))

    def hook_settings(self, shim: Shim) -> Table:
        """Return settings that hold only our hooks, for a run that leaves the user's settings alone."""
        settings: Table = {}
        self.add_hooks(settings, shim)
        return settings

    def timeout(self, moment: Moment) -> int:
        return HOOK_SECONDS

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        with draft.json(self.hooks_file(project)) as settings:
            self.add_hooks(settings, shim)

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        with draft.json(self.hooks_file(project)) as settings:
            remove_hooks(settings)

    def is_installed(self, draft: Draft, project: Path | None) -> bool:
        with draft.json(self.hooks_file(project)) as settings:
            return bool(our_handlers(settings))

    def weakens(self, file: Path, before: Draft, after: Draft) -> bool:
        hooks_before, off_before = self._hooks_and_switches(file, before)
        hooks_after, off_after = self._hooks_and_switches(file, after)
        return any(hook not in hooks_after for hook in hooks_before) or not off_after <= off_before

    def _hooks_and_switches(self, file: Path, draft: Draft) -> tuple[list[object], set[str]]:
        """Return our hooks with their matchers and trust, and the entries that switch hooks off."""
        with draft.toml(file) if file.suffix == ".toml" else draft.json(file) as settings:
            hooks = []
            for event, group, number, handler in our_handlers(settings):
                matcher = settings["hooks"][event][group].get("matcher")
                hooks.append((event, matcher, handler, (group, number) if self.trusts_by_position else None))
            return [*hooks, *self.consents(settings)], set(self.off_switches(settings))

    def consents(self, settings: Table) -> list[object]:
        """Return the entries without which the client would skip hooks."""
        return []

    @abstractmethod
    def off_switches(self, settings: Table) -> list[str]:
        """Return the entries that keep our hooks from working."""

    def envelope(self, payload: LooseJson) -> HookCall | None:
        """Read the fields that the payloads of all these clients have in common."""
        event, session, folder = map(payload.text, ("hook_event_name", "session_id", "cwd"))
        if event not in self.moments or not session or not folder.startswith("/"):
            return None
        return HookCall(
            moment=self.moments[event],
            event=event,
            session=session,
            folder=folder,
            subagent=payload.text("agent_id"),
            transcript=payload.text("agent_transcript_path") or payload.text("transcript_path"),
        )


class FlatHookClient(CommandHookClient):
    """A client whose hooks file has a ``version``, and lists each event's commands without groups."""

    def add_hooks(self, settings: Table, shim: Shim) -> None:
        settings.setdefault("version", 1)
        add_hooks(settings, self.handlers(shim), grouped=False)

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        with draft.json(self.hooks_file(project)) as settings:
            had_ours = bool(our_handlers(settings))
            remove_hooks(settings)
            if had_ours and list(settings) == ["version"]:
                settings.clear()


def ends_by_itself(command: str) -> bool:
    """True for a background command that an agent waits for. A server or a watcher never ends."""
    shell = effects_of(command)
    return "watch" not in command.lower() if shell.runs and shell.runs.kinds else shell.sleeps


def option_values(arguments: Sequence[str], *names: str) -> list[str]:
    """Return the values of an option, whether written as ``NAME VALUE`` or as ``NAME=VALUE``."""
    following = [value for name, value in pairwise(arguments) if name in names]
    return following + [
        each.partition("=")[2] for each in arguments if each.startswith(tuple(f"{name}=" for name in names))
    ]


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def never_ran(use: ToolUse, error: str, cancellation: re.Pattern[str]) -> ToolUse:
    """Record that the client did not run the call. A command must then not count as a failed check."""
    use.kind = "other" if use.kind == "command" else use.kind
    use.ok, use.output, use.cancelled = False, error, bool(cancellation.match(error))
    return use


def context_reply(call: HookCall, text: str) -> Json:
    return {"hookSpecificOutput": {"hookEventName": call.event, "additionalContext": text}} if text else {}


def denial_reply(text: str) -> Json:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": text}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def halt_reply(text: str) -> Json:
    return {"continue": False, "stopReason": text}


def system_message(reply: Reply) -> Json:
    return {"systemMessage": reply.for_person} if reply.for_person else {}


def path_from_environment(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def describe_process(pid: int) -> Process | None:
    """Return None if the process has ended or cannot be inspected."""
    import psutil  # A hook that runs without the daemon rarely needs this.

    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        # psutil knows only the controlling terminal, which a process with piped input has too.
        source = str(Path(f"/proc/{pid}/fd/0").readlink()) if psutil.LINUX else process.terminal() or ""
        terminal = source if source.startswith(("/dev/pts/", "/dev/tty")) else None
        return Process(pid, process.ppid(), process.cmdline(), terminal)
    return None


def processes_in(folder: Path, program: str) -> list[Process]:
    """Return this user's processes that run the program in this folder, or were given it as an argument."""
    import psutil

    found = []
    for each in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):
            if program in (each.info["name"] or "") and each.uids().real == os.getuid():
                process, cwd = describe_process(each.pid), Path(each.cwd())
                if process and any(
                    os.path.normpath(cwd / word) == str(folder) for word in (".", *process.words)
                ):
                    found.append(process)
    return found
