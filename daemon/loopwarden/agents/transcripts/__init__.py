"""Finds the transcripts under some paths, and groups each session's with its subagents'."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.base import path_from_environment
from loopwarden.agents.transcripts import opencode
from loopwarden.agents.transcripts.claude_code import ClaudeCodeReader
from loopwarden.agents.transcripts.codex import CodexReader
from loopwarden.agents.transcripts.gemini_cli import GeminiCliReader
from loopwarden.agents.transcripts.opencode import OpencodeReader
from loopwarden.agents.transcripts.reader import (
    READ_ERRORS,
    NumberedRecord,
    Reader,
    ReadProgress,
    SessionHeader,
    folder_of,
    records_in,
)
from loopwarden.text import decode

READERS: tuple[type[Reader], ...] = (ClaudeCodeReader, CodexReader, GeminiCliReader, OpencodeReader)

_TRANSCRIPT_NAME = re.compile(r".*\.jsonl(?:\.gz|\.zst)?|(?:session-|ses_).*\.json|opencode.*\.db")
_MAX_RECORDS_BEFORE_HEADER = 1000


@dataclass(eq=False)
class Recording:
    """The transcript of one agent or subagent."""

    file: Path
    reader: type[Reader]
    header: SessionHeader
    updated: datetime
    size: int
    records: Callable[[ReadProgress], Iterator[NumberedRecord]]
    is_named: bool = False
    """True if the user named the file. It is then judged apart from all other sessions."""
    subagents: list["Recording"] = field(default_factory=list)

    @property
    def total_size(self) -> int:
        return self.size + sum(each.size for each in self.subagents)


def default_paths() -> list[Path]:
    """Return the places where the clients keep their sessions on this machine."""
    codex = CLIENTS["codex"].home()
    data = path_from_environment("XDG_DATA_HOME", Path.home() / ".local" / "share") / "opencode"
    return [
        CLIENTS["claude-code"].home() / "projects",
        codex / "sessions",
        codex / "archived_sessions",
        CLIENTS["gemini-cli"].home() / "tmp",
        *(sorted(data.glob("opencode*.db")) or [data / "opencode.db"]),
    ]


def find_sessions(
    paths: Iterable[Path], since: datetime, progress: ReadProgress, named: bool = True
) -> list[Recording]:
    """Return the sessions that changed after ``since``, oldest first. ``named``: the user gave the paths."""
    files: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
        if not is_folder and (named or os.path.lexists(path)):
            files[os.path.realpath(path)] = path, named
        for file in _transcripts_under(path, progress) if is_folder else _subagents_beside(path, progress):
            files.setdefault(os.path.realpath(file), (file, False))
    recordings: list[Recording] = []
    for file, is_named in files.values():
        try:
            recordings += _recordings_in(file, is_named, since, progress)
        except READ_ERRORS as error:
            progress.fail(file, error)
    return sorted(_with_subagents(recordings), key=lambda each: (each.header.started, each.updated))


def _transcripts_under(folder: Path, progress: ReadProgress) -> Iterator[Path]:
    for parent, _, names in os.walk(folder, onerror=lambda error: progress.fail(Path(error.filename), error)):
        yield from (Path(parent, name) for name in sorted(names) if _TRANSCRIPT_NAME.fullmatch(name))


def _subagents_beside(file: Path, progress: ReadProgress) -> Iterable[Path]:
    """Claude Code keeps subagents' transcripts in a folder that is named after the session's file."""
    folder = file.parent / file.stem / "subagents"
    return _transcripts_under(folder, progress) if os.path.isdir(folder) else ()  # noqa: PTH112


def _recordings_in(file: Path, is_named: bool, since: datetime, progress: ReadProgress) -> list[Recording]:
    status = file.stat()
    if not file.is_file():
        raise OSError("it is not a regular file")
    with file.open("rb") as opened:
        is_database = opened.read(16) == b"SQLite format 3\0"
    if is_database:
        return [each for each in _in_database(file, status.st_size, progress) if each.updated >= since]
    if (updated := datetime.fromtimestamp(status.st_mtime, UTC)) < since:
        return []
    faults = ReadProgress()
    for _, record in islice(records_in(file, faults), _MAX_RECORDS_BEFORE_HEADER):
        for reader in READERS:
            if header := reader.header_in(record):
                header = _with_gemini_path(header, file) if reader is GeminiCliReader else header
                records = partial(records_in, file)
                return [Recording(file, reader, header, updated, status.st_size, records, is_named)]
    # The clients also keep unrelated files and empty sessions here, which are skipped silently.
    if faults.collect() or is_named:
        progress.skip(file, "it holds no session of Claude Code, Codex, Gemini CLI or opencode")
    return []


def _in_database(file: Path, size: int, progress: ReadProgress) -> Iterator[Recording]:
    sessions = opencode.sessions_in(file, progress)
    share = size // max(1, sum(each.messages for each in sessions))
    for header, updated, messages in sessions:
        if messages:
            records = partial(opencode.messages_in, file, header.id, share)
            yield Recording(file, OpencodeReader, header, updated, share * messages, records)


def _with_gemini_path(header: SessionHeader, file: Path) -> SessionHeader:
    """A Gemini CLI chat's project and parent are known only from its path: `PROJECT/chats/[PARENT/]FILE`."""
    holders = file.absolute().parents
    is_subagent = holders[0].parent.name == "chats"
    if is_subagent or holders[0].name == "chats":
        header = header._replace(parent=holders[0].name if is_subagent else "")
        with suppress(OSError):
            root = (holders[2 if is_subagent else 1] / ".project_root").read_bytes()
            header = header._replace(folder=folder_of(decode(root).strip()))
    return header


def _with_subagents(recordings: list[Recording]) -> Iterator[Recording]:
    """A subagent whose parent is missing stays a session of its own."""
    by_id = {(each.reader, each.header.id): each for each in recordings if each.header.id}
    for recording in recordings:
        line = [recording]
        while not line[-1].is_named and (parent := by_id.get((recording.reader, line[-1].header.parent))):
            if parent in line:
                line = [recording]
                break
            line.append(parent)
        if line[-1] is recording:
            yield recording
        else:
            line[-1].subagents.append(recording)
