"""Turns a past session into events, by the code that serves live hooks."""

import asyncio
import heapq
import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from loopwarden.agents import hook_events, tool_events, turn_events
from loopwarden.agents.calls import HookCall, HookProcess, Missed, Moment
from loopwarden.agents.hook_context import HookContext
from loopwarden.agents.sessions import Session, StoredSessionState
from loopwarden.agents.transcripts.files import READ_ERRORS, ReadProgress
from loopwarden.agents.transcripts.finding import Recording
from loopwarden.agents.transcripts.reader import SeenIds, TranscriptEntry
from loopwarden.model.events import Edit, Event
from loopwarden.model.names import FolderName
from loopwarden.workspace.contents import Content
from loopwarden.workspace.places import Location, Places, printable_name
from loopwarden.workspace.versions import Versions

_SCRATCH = re.compile(r"(?:/private)?/(?:tmp|var|dev)(?:/|$)|(?:/root|/(?:home|Users)/[^/]+)/\.")
_HOME = re.compile(r"/root(?=/|$)|/(?:home|Users)/[^/]+")


class _RecordedFolder(Location):
    """A folder that may be gone, or on another machine, so no link in it is followed."""

    def relative(self, path: Path | str) -> str:
        whole = Path(os.path.normpath(self.root / path))
        return printable_name(whole.relative_to(self.root) if whole.is_relative_to(self.root) else whole)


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
        record = StoredSessionState(client=self._client.name, id=recording.heading.id[:200], started=0)
        self._session = Session(record, fresh=True, halting=False)
        self._now = recording.heading.started
        self.home: Location | None = None
        """The session's worktree. It is known once the session has made a call."""

    def play(self, seen: SeenIds, tally: ReadProgress) -> Iterator[tuple[TranscriptEntry, list[Event]]]:
        """Yield the entries of the agent and its subagents in order of time, each with its events."""
        agents = [self._recording, *self._recording.subagents]
        entries = heapq.merge(*(_entries(each, seen, tally) for each in agents), key=lambda each: each.time)
        # The hook code is asynchronous only for disk access, which it skips for a missed call.
        with closing(asyncio.new_event_loop()) as loop:
            for entry in entries:
                self._now = max(self._now, entry.time)
                try:
                    events = loop.run_until_complete(self._events(entry, entry.call)) if entry.call else []
                except Exception as error:
                    events = []
                    tally.skip(self._recording.file, _bug(error))
                yield entry._replace(time=self._now), events

    async def _events(self, entry: TranscriptEntry, call: HookCall) -> list[Event]:
        scene = self._scene(entry, call)
        turn_events.follow_transcript(scene)
        scene.turn = call.turn[:200]
        events = turn_events.rejection(scene)
        if call.moment is Moment.BEFORE:
            events += tool_events.intents(scene, call.tools[0])
            if call.tools[0].proposal is not None and not scene.by_subagent:
                self._session.proposal = call.tools[0]
        else:
            events += await hook_events.events_of(scene, Versions(Path(os.devnull)))
        for event in events:
            event.time = self._now
            if isinstance(event, Edit) and event.ok and entry.content is not None:
                event.digest = Content.of(entry.content.encode()).digest
        return events

    def _scene(self, entry: TranscriptEntry, call: HookCall) -> HookContext:
        if self.home is None:
            root = Path(os.path.normpath(self._recording.heading.folder or call.folder))
            self.home = _RecordedFolder(str(FolderName("audit", self._loop_id, printable_name(root))), root)
        # `~` was the home folder of whoever ran the session.
        environment = {"HOME": found[0]} if (found := _HOME.match(call.folder)) else {}
        caller = HookProcess(environment=environment, missed=Missed(time=self._now.timestamp()))
        places = _RecordedPlaces(self.home)
        return HookContext(self._client, call, caller, self._session, places, self.home, entry.attended)


def _entries(recording: Recording, seen: SeenIds, tally: ReadProgress) -> Iterator[TranscriptEntry]:
    # This placeholder orders the agent in the merge, so its file is opened only when it is needed.
    yield TranscriptEntry(recording.heading.started)
    reader = recording.reader(recording.heading, seen)
    try:
        for line, record in recording.records(tally):
            try:
                reader.take(record)
            except Exception as error:
                tally.skip(recording.file, _bug(error), line)
            yield from reader.entries
            reader.entries.clear()
    except READ_ERRORS as error:
        tally.fail(recording.file, error)
    reader.close()
    yield from reader.entries


def _bug(error: Exception) -> str:
    return f"a bug in loopwarden kept it from reading a record ({type(error).__name__})"
