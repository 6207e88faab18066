"""Turns a past session into events, with the code that serves live hooks."""

import heapq
import os
import re
from collections.abc import Coroutine, Iterator
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

from loopwarden.agents.calls import HookCall, HookProcess, MissedCallInfo, Moment
from loopwarden.agents.hooks import tool_events
from loopwarden.agents.hooks.events import events_of, follow_transcript, plan_rejection
from loopwarden.agents.sessions import HookContext, Session, StoredSessionState
from loopwarden.agents.transcripts import Recording
from loopwarden.agents.transcripts.reader import READ_ERRORS, ReadProgress, SeenIds, TranscriptEntry
from loopwarden.model.events import Edit, Event
from loopwarden.model.names import FolderName
from loopwarden.workspace.contents import Content
from loopwarden.workspace.places import Location, Places, printable_name
from loopwarden.workspace.versions import Versions

_SCRATCH = re.compile(r"(?:/private)?/(?:tmp|var|dev)(?:/|$)|(?:/root|/(?:home|Users)/[^/]+)/\.")
_HOME = re.compile(r"/root(?=/|$)|/(?:home|Users)/[^/]+")

Step = tuple[TranscriptEntry, list[Event]]


class _RecordedFolder(Location):
    """A folder that may be gone or on another machine, and whose links are therefore not followed."""

    def relative(self, path: Path | str) -> str:
        return _relative(self.root, path)


@lru_cache(256)
def _relative(root: Path, path: Path | str) -> str:
    whole = Path(os.path.normpath(root / path))
    return printable_name(whole.relative_to(root) if whole.is_relative_to(root) else whole)


class _RecordedPlaces(Places):
    """Assigns every path but a scratch file to the session's worktree, since there is no disk to ask."""

    def __init__(self, home: Location) -> None:
        self._home = home

    def locate(self, path: Path, folder: Path | None = None) -> Location:
        is_scratch = _SCRATCH.match(str(path)) and not path.is_relative_to(self._home.root)
        return Location("", path) if is_scratch else self._home


class PastSession:
    def __init__(self, recording: Recording, loop_id: str) -> None:
        """Sessions in one folder share a loop if they have the same ``loop_id``."""
        self._recording = recording
        self._loop_id = loop_id
        self._client = recording.reader.client
        record = StoredSessionState(client=self._client.name, id=recording.header.id[:200], started=0)
        self._session = Session(record, is_new=True, may_be_blocked=False)
        self._now = recording.header.started
        self._versions = Versions(Path(os.devnull))
        self.home: Location | None = None
        """The session's worktree. It is known once the session has made a call."""

    def play(self, seen: SeenIds, progress: ReadProgress) -> Iterator[Step]:
        """Yield the entries of the agent and its subagents in order of time, each with its events."""
        # A resumed session can repeat records of another in its folder, so they share the seen ids.
        seen.scope = str(self._recording.file if self._recording.is_named else self._recording.file.parent)
        agents = [self._recording, *self._recording.subagents]
        entries = heapq.merge(*(_entries(each, seen, progress) for each in agents), key=attrgetter("time"))
        for entry in entries:
            self._now = max(self._now, entry.time)
            try:
                events = _at_once(self._events(entry, entry.call)) if entry.call else []
            except Exception as error:
                events = []
                progress.skip(self._recording.file, _bug(error))
            yield entry._replace(time=self._now, call=None, content=None), events

    async def _events(self, entry: TranscriptEntry, call: HookCall) -> list[Event]:
        hook = self._context(entry, call)
        follow_transcript(hook)
        events = plan_rejection(hook)
        if call.moment is Moment.BEFORE:
            events += tool_events.intents(hook, call.tools[0])
            tool_events.note_answer(hook, call.tools[0], denied=False)
        else:
            events += await events_of(hook)
        for event in events:
            event.time = self._now
            if isinstance(event, Edit) and event.ok and entry.content is not None:
                event.digest = Content.of(entry.content.encode()).digest
        return events

    def _context(self, entry: TranscriptEntry, call: HookCall) -> HookContext:
        if self.home is None:
            root = Path(os.path.normpath(self._recording.header.folder or call.folder))
            self.home = _RecordedFolder(str(FolderName("audit", self._loop_id, printable_name(root))), root)
        # `~` was the home folder of whoever ran the session.
        environment = {"HOME": found[0]} if (found := _HOME.match(call.folder)) else {}
        caller = HookProcess(environment=environment, missed=MissedCallInfo(time=self._now.timestamp()))
        places = _RecordedPlaces(self.home)
        hook = HookContext(self._client, call, caller, self._session, places, self._versions, self.home)
        hook.attended, hook.turn = entry.attended, call.turn[:200]
        return hook


def _at_once(making: Coroutine[None, None, list[Event]]) -> list[Event]:
    """The hook code waits only for the disk, which it skips for a missed call. So it needs no event loop."""
    try:
        making.send(None)
    except StopIteration as made:
        events: list[Event] = made.value
        return events
    raise RuntimeError("the hook code waited")


def _entries(recording: Recording, seen: SeenIds, progress: ReadProgress) -> Iterator[TranscriptEntry]:
    # This placeholder orders the agent in the merge, so its file is opened only when it is needed.
    yield TranscriptEntry(recording.header.started)
    reader = recording.reader(recording.header, seen)
    try:
        for line, record in recording.records(progress):
            try:
                reader.take(record)
            except Exception as error:
                progress.skip(recording.file, _bug(error), line)
            yield from reader.entries
            reader.entries.clear()
    except READ_ERRORS as error:
        progress.fail(recording.file, error)
    reader.close()
    yield from reader.entries


def _bug(error: Exception) -> str:
    return f"a bug in loopwarden kept it from reading a record ({type(error).__name__})"
