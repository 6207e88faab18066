"""Turns the rebuilt hook calls of a past session into events, by the code that serves live hooks."""

import os
import re
from datetime import datetime
from pathlib import Path

from loopwarden.agents import tool_events, turn_events
from loopwarden.agents.calls import Caller, Missed, Moment
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.scene import Scene
from loopwarden.agents.sessions import Record, Session
from loopwarden.agents.transcripts.reader import Entry
from loopwarden.model.events import Command, Edit, Event, Intent, Tool
from loopwarden.model.names import FolderName
from loopwarden.workspace.places import Location, Places, printable_name
from loopwarden.workspace.versions import Versions

_SCRATCH = re.compile(r"(?:/private)?/(?:tmp|var|dev)(?:/|$)|(?:/root|/(?:home|Users)/[^/]+)/\.")


class _RecordedFolder(Location):
    def relative(self, path: Path | str) -> str:
        whole = Path(os.path.normpath(self.root / path))
        return printable_name(whole.relative_to(self.root) if whole.is_relative_to(self.root) else whole)


class _RecordedPlaces(Places):
    def __init__(self, home: Location) -> None:
        self._home = home

    def locate(self, path: Path, folder: Path | None = None) -> Location:
        if path.is_relative_to(self._home.root) or not _SCRATCH.match(str(path)):
            return self._home
        return Location("", path)


class PastSession:
    def __init__(self, client: AgentClient, identity: str, folder: str) -> None:
        self._client = client
        self.loop = str(FolderName("audit", identity[:36], folder))
        self._home = _RecordedFolder(self.loop, Path(folder))
        self._session = Session(Record(client=client.name, id=identity, started=0), fresh=True, halting=False)
        self._now: datetime | None = None

    async def events(self, entry: Entry) -> list[Event]:
        self._now = max(self._now or entry.time, entry.time)
        caller = Caller(missed=Missed(time=self._now.timestamp()))
        places = _RecordedPlaces(self._home)
        scene = Scene(self._client, entry.call, caller, self._session, places, self._home, entry.attended)
        turn_events.follow_transcript(scene)
        call, events = entry.call, tool_events.job_results(scene, entry.call.news)
        if call.moment is Moment.PROMPT and turn_events.is_instruction(scene):
            self._session.last_words = ""
            events += turn_events.prompts(scene)
        elif call.moment is Moment.BEFORE:
            events += tool_events.intents(scene, call.tools[0])
        elif call.moment is Moment.AFTER:
            for use in call.tools:
                events += await tool_events.results(scene, use, Versions(Path()))
            events += turn_events.turn(scene, ends=False)
        elif call.moment in (Moment.FINISH, Moment.REST):
            events += turn_events.turn(scene, ends=True)
            events += turn_events.claims(scene) if call.moment is Moment.FINISH else []
        for event in events:
            event.time = self._now
            if isinstance(event, Command | Edit | Intent | Tool):
                event.turn = entry.turn
            if isinstance(event, Command):
                event.background |= entry.background
        return events
