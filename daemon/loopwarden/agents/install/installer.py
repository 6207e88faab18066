"""Installs, uninstalls and inspects a client's hooks, for good or for a single run.

``project`` is the folder of a project-level installation, or None for the user's own settings.
"""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from loopwarden import locations
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.install import Shim
from loopwarden.agents.install.draft import Draft, has_comments
from loopwarden.errors import BadSettings
from loopwarden.text import encode_like
from loopwarden.workspace.contents import PRIVATE, write_whole
from loopwarden.workspace.places import Places


class Installation(Struct, kw_only=True):
    client: str
    present: bool
    """True if the client's program is on the PATH, or its settings folder exists."""
    installed: bool = False
    current: bool = False
    """True if ``install`` would change nothing: the hooks are complete, and run this copy of loopwarden."""
    trusted: bool = False
    """For a client that asks for no trust, this is true whenever the hooks are installed."""
    obstacle: str | None = None
    """Why else the hooks cannot run: the settings switch them off, or cannot be read."""
    file: str


class _Original(Struct):
    text: str | None
    """The file without loopwarden, byte for byte."""
    installed: str
    """The digest of the file as ``install`` left it."""


class _InstallRecord(Struct):
    """The record that lets ``uninstall`` restore files exactly. Without it, our entries are just removed."""

    files: dict[str, _Original] = {}
    made_folders: list[str] = []
    shim: Shim | None = None
    """What the hooks were given. Release 0.1.0 did not record it."""


class InstallPlan:
    """The changes of an install or an uninstall. Nothing is written until ``apply``."""

    def __init__(self, draft: Draft, record: _InstallRecord, record_file: Path, installs: bool) -> None:
        self.before = draft.found
        self.changes = draft.changes()
        """Each file's new text; None removes it."""
        self._record, self._record_file, self._installs = record, record_file, installs

    def apply(self) -> None:
        """Write all the files, or none of them."""
        if self._installs and self.changes:
            wanted = [*self.changes, self._record_file]
            missing = {str(folder) for path in wanted for folder in path.parents if not folder.exists()}
            self._record.made_folders = sorted(missing.union(self._record.made_folders))
            self._write_all({self._record_file: msgspec.json.encode(self._record).decode(), **self.changes})
        elif not self._installs:
            self._write_all({**self.changes, self._record_file: None})
            _remove_if_empty(map(Path, self._record.made_folders))

    def _write_all(self, files: dict[Path, str | None]) -> None:
        missing = {folder for path in files for folder in path.parents if not folder.exists()}
        begun: dict[Path, str | None] = {}
        try:
            for path, text in files.items():
                old = Draft().read(path)
                if old != self.before.get(path, old):
                    raise OSError(0, "another program has just changed it")
                begun[path] = old
                _write(path, text, private=path == self._record_file)
        except BaseException as error:
            left = _restore(begun, missing)
            outcome = f"These could not be put back: {', '.join(left)}." if left else "Nothing was changed."
            if isinstance(error, OSError):
                raise BadSettings(f"{path}: cannot write it: {error.strerror}. {outcome}") from None
            if left:
                raise BadSettings(f"{path}: it was cut short. {outcome}") from error
            raise


class OneRun(Struct, frozen=True):
    client: str
    command: list[str]
    environment: dict[str, str]
    """The variables to add to the agent's environment."""
    measures: frozenset[str]
    """What the client's ``turn`` events report: ``tokens``, and perhaps ``cost``."""


def plan_install(client: AgentClient, project: Path | None = None, trust: bool = False) -> InstallPlan:
    draft = _with_hooks(client, project)
    if trust:
        client.trust(draft, project)
    record_file = _record_file(client, project)
    record = _read_record(record_file)
    record.shim = _shim_for(client, project)
    without = _without_hooks(client, project, record)
    for path, text in draft.changes().items():
        record.files[str(path)] = _Original(without.read(path), _digest(text))
    return InstallPlan(draft, record, record_file, installs=True)


def plan_uninstall(client: AgentClient, project: Path | None = None) -> InstallPlan:
    record_file = _record_file(client, project)
    record = _read_record(record_file)
    return InstallPlan(_without_hooks(client, project, record), record, record_file, installs=False)


def needs_trust(client: AgentClient, project: Path | None = None) -> bool:
    """True if the client would not run the installed hooks until the user trusts them."""
    return _lacks_trust(client, _with_hooks(client, project), project)


def inspect(client: AgentClient, project: Path | None = None, shim: Shim | None = None) -> Installation:
    """``shim`` is what the hooks should be given. By default, it is what ``install`` would give them here."""
    present = bool(shutil.which(client.program)) or client.home().is_dir()
    found = Installation(client=client.name, present=present, file=str(client.hooks_file(project)))
    try:
        found.installed = client.is_installed(Draft(), project)
        found.current = found.installed and not _with_hooks(client, project, shim).changes()
        found.trusted = found.installed and not _lacks_trust(client, Draft(), project)
        found.obstacle = client.obstacle(Draft(), project) or _unreadable(client, project)
    except BadSettings as error:
        found.obstacle = str(error)
    return found


def inspect_from_afar(client: AgentClient) -> Installation:
    """Inspect the user's hooks without the environment of the shell that installed them."""
    shim = _read_record(_record_file(client, None)).shim
    found = inspect(client, shim=shim)
    if shim is None:  # There is nothing to compare them with.
        found.current = found.installed
    return found


def is_installed_elsewhere(client: AgentClient) -> bool:
    """True if the hooks were put in a file other than the user's, and not uninstalled since."""
    users = _record_file(client, None)
    return any(each != users for each in users.parent.glob(f"{client.name}-*.json"))


def inspect_all(project: Path | None = None) -> list[Installation]:
    return [inspect(client, project) for client in CLIENTS.values()]


def for_one_run(command: Sequence[str], folder: Path) -> OneRun | None:
    """Hook a single run without changing any settings. Return None unless the command is a known client.

    ``folder`` must be private and last as long as the run. Raises BadSettings if the client's own settings
    are needed and cannot be read.
    """
    program = Path(command[0]).name if command else ""
    if (client := next((each for each in CLIENTS.values() if each.program == program), None)) is None:
        return None
    found = inspect(client)
    shim = None if found.current and found.trusted else Shim.here(client.name, "run")
    return OneRun(client.name, *client.launch(command, shim, folder), client.measures)


def obstacle_in(client: AgentClient, folder: Path, arguments: Sequence[str] = ()) -> str | None:
    """Say why the hooks would not run if the client were started in this folder with these arguments."""
    for project in dict.fromkeys([Places().locate(folder).root, folder]):
        with suppress(BadSettings):  # A project's file that cannot be read switches nothing off.
            if obstacle := client.obstacle(Draft(), project):
                return obstacle
    try:
        return client.launch_obstacle(arguments, folder)
    except BadSettings as error:
        return str(error)


def run_obstacle(client: AgentClient, folder: Path, arguments: Sequence[str]) -> str | None:
    """Say why a driven run of the client would have no hooks."""
    found = inspect(client)
    if not (found.obstacle or found.current or client.can_hook_one_run):
        return f"{client.title} takes no hooks for a single run; run `loopwarden install {client.name}`"
    return found.obstacle or obstacle_in(client, folder, arguments)


def _restore(files: dict[Path, str | None], made_folders: set[Path]) -> list[str]:
    """Restore the files. Return the ones that could not be restored."""
    left = []
    for path, old in reversed(files.items()):
        try:
            if Draft().read(path) != old:
                _write(path, old)
        except (OSError, BadSettings, KeyboardInterrupt):
            left.append(str(path))
    _remove_if_empty(made_folders)
    return left


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _unreadable(client: AgentClient, project: Path | None) -> str | None:
    file = client.hooks_file(project)
    if client.reads_comments or not has_comments(Draft().read(file) or ""):
        return None
    return f"{file} has comments, and {client.name} ignores the whole file because of them"


def _shim_for(client: AgentClient, project: Path | None) -> Shim:
    return Shim.here(client.name, "project" if project else "user")


def _with_hooks(client: AgentClient, project: Path | None, shim: Shim | None = None) -> Draft:
    draft = Draft()
    client.install(draft, project, shim or _shim_for(client, project))
    return draft


def _without_hooks(client: AgentClient, project: Path | None, record: _InstallRecord) -> Draft:
    draft = Draft()
    client.uninstall(draft, project)
    for name, original in record.files.items():
        left = "".join((draft.read(path := Path(name)) or "").split())
        untouched = _digest(draft.found[path]) == original.installed
        if untouched or (original.text is None and left in ("", "{}")):
            draft.write(path, original.text)
    return draft


def _lacks_trust(client: AgentClient, draft: Draft, project: Path | None) -> bool:
    before = draft.changes()
    client.trust(draft, project)
    return draft.changes() != before


def _record_file(client: AgentClient, project: Path | None) -> Path:
    place = _digest(str(client.hooks_file(project)))[:16]
    return locations.state_dir() / "installs" / f"{client.name}-{place}.json"


def _read_record(file: Path) -> _InstallRecord:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_InstallRecord)
    except (OSError, ValueError):
        return _InstallRecord()


def _digest(text: str | None) -> str:
    return sha256(json.dumps(text).encode()).hexdigest()


def _write(path: Path, text: str | None, private: bool = False) -> None:
    """Write atomically, since the client may be reading. Keep any link that a dotfile manager made."""
    path = Path(os.path.realpath(path))
    if text is None:
        path.unlink(missing_ok=True)
        return
    if private:
        path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(path, encode_like(text, path.read_bytes() if path.exists() else b""), PRIVATE)
