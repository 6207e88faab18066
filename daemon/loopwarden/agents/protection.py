"""What an agent may not change or run, because the guard could be switched off that way."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from loopwarden import locations
from loopwarden.agents.clients import CLIENTS
from loopwarden.evidence.shell.syntax import Invocation, invocations, names
from loopwarden.model.names import RULES_FILE
from loopwarden.store.opening import DATABASE

# As a process, a pattern for one, a service or a package; not as part of a path or of another name.
_OUR_NAME = re.compile(r"(?:\S*[ /]|\.\*|\^)?loopwarden(?:\.service|\.plist|(?: |\.\*)serve|\.\*|\$)?")
_ENDING_VERBS = {
    "systemctl": names("stop kill disable mask"),
    "launchctl": names("stop kill disable unload bootout remove"),
    **dict.fromkeys(["pip", "pipx", "uv"], names("uninstall")),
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

    def covers(self, path: Path) -> bool:
        """``path`` is absolute. As a shell command spelt it, it can be a pattern."""
        real = os.path.realpath(path)
        if str(path).endswith(self._endings) or real.endswith(self._endings):
            return True
        alike = (file for file in self._files if file.count("/") == real.count("/"))
        return real in self._files or any(fnmatchcase(file, real) for file in alike)

    def holds(self, folder: Path) -> bool:
        """Whether removing this folder would remove such a file."""
        real = os.path.realpath(folder)
        inner = [f"{real.rpartition('/')[0]}{ending}" for ending in self._endings]
        return any(file.startswith(f"{real}/") and os.path.lexists(file) for file in (*self._files, *inner))


def stops_the_daemon(command: str) -> bool:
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


def removals(command: str) -> list[str]:
    """What a shell command removes, or moves away."""
    if "rm" not in command and "mv" not in command and "unlink" not in command:
        return []
    calls = [call for call in invocations(command) if call.program in ("rm", "unlink", "mv")]
    return [
        call.path(word) for call in calls for word in call.operands[: -1 if call.program == "mv" else None]
    ]
