"""What loopwarden must know of a client, and what the clients with command hooks have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from loopwarden.agents.calls import HookCall, HookProcess, Moment, Reply
from loopwarden.agents.loose_json import LooseJson
from loopwarden.agents.setup.draft import Draft, Table
from loopwarden.agents.setup.hooks import Handlers, Shim, add_hooks, our_handlers, remove_hooks
from loopwarden.agents.transcripts import Transcript

Json = dict[str, Any]
SERVER = "loopwarden"
"""The name of the MCP entry."""
HOOK_SECONDS = 5


class AgentClient(ABC):
    """``project`` is the folder of a project-level installation, or None for the user's own settings."""

    name: str
    title: str
    program: str
    can_halt = True
    reads_comments = False
    """The client reads its hooks from a file that has comments."""
    measures = frozenset({"tokens"})
    transcript_markers: tuple[bytes, ...] = ()
    """A transcript's line goes to ``note`` if it holds one of these."""
    silent_on_failed_edits = False
    """No hook follows an edit that does not apply."""
    turns_in_transcript = False
    """The transcript names each response of the model before the hooks of its calls run."""

    @abstractmethod
    def read(self, payload: LooseJson) -> HookCall | None:
        """None for a payload that is not understood."""

    @abstractmethod
    def reply(self, call: HookCall, reply: Reply) -> Json:
        """It never allows anything: that would overrule the user's own permissions."""

    def encode(self, call: HookCall, reply: Reply) -> bytes:
        answer = self.reply(call, reply)
        return msgspec.json.encode(answer) if answer else b""

    @abstractmethod
    def attended(self, call: HookCall, caller: HookProcess) -> bool:
        """Whether this is an interactive session. It may block briefly."""

    def note(self, line: LooseJson, transcript: Transcript) -> None:  # noqa: B027
        """Take what one line of the transcript has to tell."""

    def job_has_ended(self, job: str) -> bool:
        """Whether a background command is over, for a client whose polls do not say."""
        return False

    def wake_command(self, session: str, caller: HookProcess) -> list[str]:
        """What wakes an idle session, for a client that has no hook waiting to be woken."""
        return []

    def scripted_run(self, caller: HookProcess) -> int | None:
        """The process of a scripted run that hooks cannot halt, or whose messages they cannot show."""
        return None

    @abstractmethod
    def home(self) -> Path:
        """The folder of the user's settings."""

    @abstractmethod
    def hooks_file(self, project: Path | None) -> Path: ...

    def switches(self, project: Path | None) -> list[Path]:
        """The files through which the hooks could be switched off."""
        return [self.hooks_file(project)]

    @abstractmethod
    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None: ...

    @abstractmethod
    def uninstall(self, draft: Draft, project: Path | None) -> None: ...

    @abstractmethod
    def is_installed(self, draft: Draft, project: Path | None) -> bool: ...

    @abstractmethod
    def hook_one_run(self, shim: Shim, folder: Path) -> tuple[list[str], dict[str, str]]:
        """The first arguments, and the variables, that hook a single run. Files go in ``folder``."""

    def trust(self, draft: Draft, project: Path | None) -> None:  # noqa: B027
        """Record that the user trusts the installed hooks, if the client asks for that."""

    def obstacle(self, draft: Draft, project: Path | None) -> str | None:
        """A setting of the user's that keeps all hooks from running."""
        return None

    def launch_obstacle(self, arguments: Sequence[str], folder: Path) -> str | None:
        """What keeps the hooks from running when the client starts with these arguments in this folder."""
        return None

    def weakens(self, file: Path, before: Draft, after: Draft) -> bool:
        """Whether this change to one of its ``switches`` removes our hooks or switches them off.

        Raises BadSettings if the file cannot be parsed.
        """
        return before.read(file) != after.read(file)


class CommandHookClient(AgentClient):
    """A client that runs a command for each event, by a ``hooks`` table in a JSON file."""

    moments: dict[str, Moment]
    """The events that are subscribed to."""

    def handlers(self, shim: Shim) -> Handlers:
        return {
            event: [
                {
                    "type": "command",
                    "command": shim.line(moment is Moment.START),
                    "timeout": self.timeout(moment),
                }
            ]
            for event, moment in self.moments.items()
        }

    def hook_settings(self, shim: Shim) -> Table:
        """Settings that hold the hooks alone, for hooking one run without touching the user's."""
        settings: Table = {}
        add_hooks(settings, self.handlers(shim))
        return settings

    def timeout(self, moment: Moment) -> int:
        return HOOK_SECONDS

    def install(self, draft: Draft, project: Path | None, shim: Shim) -> None:
        with draft.json(self.hooks_file(project)) as settings:
            add_hooks(settings, self.handlers(shim))

    def uninstall(self, draft: Draft, project: Path | None) -> None:
        with draft.json(self.hooks_file(project)) as settings:
            remove_hooks(settings)

    def is_installed(self, draft: Draft, project: Path | None) -> bool:
        with draft.json(self.hooks_file(project)) as settings:
            return bool(our_handlers(settings))

    def weakens(self, file: Path, before: Draft, after: Draft) -> bool:
        (hooks_before, off_before), (hooks_after, off_after) = (
            self._guarding(file, each) for each in (before, after)
        )
        return any(hook not in hooks_after for hook in hooks_before) or not off_after <= off_before

    def _guarding(self, file: Path, draft: Draft) -> tuple[list[object], set[str]]:
        """Our hooks in the file, each with the tools that it is limited to; and what switches hooks off."""
        with draft.toml(file) if file.suffix == ".toml" else draft.json(file) as settings:
            hooks = [
                (
                    event,
                    settings["hooks"][event][group].get("matcher"),
                    handler,
                    self.trust_key(group, number),
                )
                for event, group, number, handler in our_handlers(settings)
            ]
            return [*hooks, *self.consents(settings)], set(self.off_switches(settings))

    def trust_key(self, group: int, number: int) -> object:
        """What a hook's trust depends on besides its definition."""
        return None

    def consents(self, settings: Table) -> list[object]:
        """The entries of these settings without which the client would skip hooks."""
        return []

    def off_switches(self, settings: Table) -> list[str]:
        """The entries of these settings that keep our hooks from working."""
        return []

    def envelope(self, payload: LooseJson) -> HookCall | None:
        """The call, as far as these clients' payloads agree."""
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


def context(call: HookCall, text: str) -> Json:
    return {"hookSpecificOutput": {"hookEventName": call.event, "additionalContext": text}} if text else {}


def denial(text: str) -> Json:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": text}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def halt(text: str) -> Json:
    return {"continue": False, "stopReason": text}


def for_person(reply: Reply) -> Json:
    return {"systemMessage": reply.for_person} if reply.for_person else {}


def folder_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()
