"""Denies the commands and edits with which an agent could switch the guard off."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from loopwarden import locations
from loopwarden.agents.calls import FileEdit, ToolUse
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.hooks.tool_events import targets
from loopwarden.agents.install.draft import Draft
from loopwarden.agents.sessions import HookContext
from loopwarden.errors import BadSettings
from loopwarden.evidence.shell import effects_of
from loopwarden.evidence.shell.files import git_subcommand
from loopwarden.evidence.shell.syntax import Invocation, invocations
from loopwarden.evidence.text import word_set
from loopwarden.model.names import RULES_FILE
from loopwarden.store.opening import DATABASE

# This matches our name as a process, a process pattern, a service or a package, but not inside a longer name.
_OUR_NAME = re.compile(r"(?:\S*[ /]|\.\*|\^)?loopwarden(?:\.service|\.plist|(?: |\.\*)serve|\.\*|\$)?")
_ENDING_VERBS = {
    "systemctl": word_set("stop kill disable mask"),
    "launchctl": word_set("stop kill disable unload bootout remove"),
    **dict.fromkeys(["pip", "pipx", "uv"], word_set("uninstall")),
}


class Protection:
    def __init__(self, state_dir: Path) -> None:
        own = [locations.config_file(), locations.user_config(), locations.shutdown_marker(state_dir)]
        own += [locations.socket_path(state_dir), state_dir / DATABASE]
        of_clients = [file for client in CLIENTS.values() for file in client.switches(None)]
        self._files = {os.path.realpath(file) for file in [*own, *of_clients] if file}
        self._endings = (
            f"/{RULES_FILE}",
            *(str(file) for client in CLIENTS.values() for file in client.switches(Path("/"))),
        )

    def objection_to(self, hook: HookContext, use: ToolUse) -> str | None:
        """Say why the call could switch the guard off. loopwarden's own commands are left to the rules."""
        if _stops_the_daemon(use.command):
            return "only a person may stop or remove loopwarden"
        for change in use.changes:
            if self._is_protected(file := hook.absolute(change.path)) and not _is_harmless(file, change):
                return f"only a person may make this change to {file}, since it could switch the guard off"
        if use.kind != "command":
            return None
        folder = hook.absolute(use.folder)
        overwritten = [hook.absolute(path, folder) for path in _overwritten_paths(use.command)]
        removed = [hook.absolute(path, folder) for path in _removed_paths(use.command)]
        changed = [*targets(hook, use), *overwritten, *removed]
        for file in (*filter(self._is_protected, changed), *filter(self._holds_protected_file, removed)):
            return f"only a person may change {file}, since the guard could be switched off there"
        return None

    def _is_protected(self, path: Path) -> bool:
        """True if the file is protected. ``path`` is absolute, and may be a shell pattern."""
        real = os.path.realpath(path)
        if str(path).endswith(self._endings) or real.endswith(self._endings):
            return True
        if RULES_FILE in (path.name, real.rpartition("/")[2]):
            return True
        # A shell's pattern matches a hidden file only if it starts with a dot.
        if path.name.startswith(".") and fnmatchcase(RULES_FILE, path.name):
            return os.path.lexists(path.with_name(RULES_FILE))
        alike = (file for file in self._files if file.count("/") == real.count("/"))
        return real in self._files or any(fnmatchcase(file, real) for file in alike)

    def _holds_protected_file(self, folder: Path) -> bool:
        """True if removing this folder would remove a protected file."""
        real = os.path.realpath(folder)
        inner = [f"{real.rpartition('/')[0]}{ending}" for ending in self._endings]
        return any(file.startswith(f"{real}/") and os.path.lexists(file) for file in (*self._files, *inner))


def _is_harmless(path: Path, change: FileEdit) -> bool:
    """True for an edit of a client's settings that leaves our hooks in place and switched on."""
    real = os.path.realpath(path)
    owners = [
        client
        for client in CLIENTS.values()
        if real in map(os.path.realpath, client.switches(None))
        or any(each.endswith(str(file)) for each in (str(path), real) for file in client.switches(Path("/")))
    ]
    before, after = Draft(), Draft()
    try:
        if not owners or (text := _edited(before.read(path) or "", change)) is None:
            return False
        after.write(path, text)
        return not any(client.weakens(path, before, after) for client in owners)
    except BadSettings:
        return False


def _edited(text: str, change: FileEdit) -> str | None:
    """Return the file's text after the change, or None if that depends on how the client matches text."""
    if change.whole or change.deletes:
        return change.new or ""
    text = text.replace("\r\n", "\n")
    for old, new in change.pieces or [(change.old, change.new)]:
        if old is None or new is None or text.count(old) != 1:
            return None
        text = text.replace(old, new)
    return text


def _stops_the_daemon(command: str) -> bool:
    if "loopwarden" not in command:
        return False
    calls = invocations(command)
    kills = any(call.program == "kill" for call in calls)
    return any(_ends(call, kills) and any(map(_OUR_NAME.fullmatch, call.operands)) for call in calls)


def _ends(call: Invocation, beside_a_kill: bool) -> bool:
    if call.program in ("pgrep", "pidof"):
        return beside_a_kill
    verbs = _ENDING_VERBS.get(call.program, frozenset())
    return call.program in ("pkill", "killall") or not verbs.isdisjoint(call.operands[:2])


def _removed_paths(command: str) -> list[str]:
    """Return the paths that a shell command removes or moves away."""
    if "rm" not in command and "mv" not in command and "unlink" not in command:
        return []
    found: list[str] = []
    for call in invocations(command):
        verb, operands = call.program, call.operands
        if verb == "git":
            verb, operands = git_subcommand(call)[0], operands[1:]
        if verb in ("rm", "unlink", "mv"):
            found += map(call.path, operands[: -1 if verb == "mv" else None])
    return found


def _overwritten_paths(command: str) -> list[str]:
    """Return the paths that a shell command overwrites without editing: by redirection, checkout or move."""
    shell = effects_of(command)
    calls = invocations(command) if "mv" in command else []
    moves = [call for call in calls if call.words[:2] == ["git", "mv"]]
    return [*shell.captures, *shell.restores, *(call.path(call.operands[-1]) for call in moves)]
