"""Exports a loop's latest alarm as a file for a bug report, and replays such a file.

The file holds the facts that were read from each event, because the stored excerpts alone would give other
fingerprints. Only ``replay`` takes facts from a file. The daemon always reads them from an event's text.
"""

import asyncio
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Raw, Struct

from loopwarden.engine.publish import ALARM_PREFIX, AlarmCause
from loopwarden.engine.replay import Replay
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.arrivals import Arrival, Record
from loopwarden.model.facts import Facts
from loopwarden.model.limits import Limits
from loopwarden.model.names import short
from loopwarden.model.outcomes import Outcome, Verdict
from loopwarden.rules.decide import Decision
from loopwarden.settings import Settings
from loopwarden.workspace.repository_rules import RepositoryRules, RulesFile, parse_as


class ExportHeader(Struct, tag="export", kw_only=True):
    """The first line: the alarm, and the settings under which it was raised."""

    version: str
    loop: str
    verdict: Verdict
    rule: str | None
    reproduces: bool = False
    """True if a replay of the file gave this verdict when the file was written."""
    enforce: bool = True
    rules: dict[str, Any] = {}
    repository: dict[str, Any] = {}


class ExportedEvent(Arrival, tag="recorded"):
    """An event, with the facts that were read from it."""


class ExportedState(Struct, tag="state"):
    """Stored documents that replace the state which the replay has reached."""

    documents: dict[str, Raw]


_LINE_DECODER = msgspec.json.Decoder(ExportedEvent | ExportedState)


async def export_of(runtime: Runtime, loop: str) -> list[ExportHeader | ExportedEvent | ExportedState]:
    """The events up to the loop's latest alarm. If they do not reproduce it, the stored state is added."""
    stored = (await runtime.store.load([key := ALARM_PREFIX + loop])).body_of(key)
    alarm = msgspec.json.decode(stored, type=AlarmCause) if stored else None
    outcome, events = _events_until(alarm, await runtime.reader.history(loop), loop)
    repository = runtime.component(RepositoryRules).of(loop)
    header = ExportHeader(
        version=version("loopwarden"),
        loop=loop,
        verdict=outcome.verdict or Verdict.OK,
        rule=outcome.rule,
        enforce=alarm.enforce if alarm else runtime.engine.enforcing,
        rules=runtime.settings.rules.model_dump(mode="json", exclude_defaults=True),
        repository=repository.as_written() if repository else {},
    )

    def reproduces(lines: list[ExportedEvent | ExportedState]) -> bool:
        last = list(play_export(header, lines, runtime.settings))[-1].outcomes[-1]
        return (last.verdict, last.rule) == (header.verdict, header.rule)

    lines: list[ExportedEvent | ExportedState] = [*events]
    header.reproduces = await asyncio.to_thread(reproduces, lines)
    if alarm and not header.reproduces:
        lines.insert(-1, ExportedState(alarm.documents))
        header.reproduces = await asyncio.to_thread(reproduces, lines)
    return [header, *lines]


def _events_until(
    alarm: AlarmCause | None, history: list[Record], loop: str
) -> tuple[Outcome, list[ExportedEvent]]:
    """The alarm's outcome and the events up to it. Release 0.1.0 stored an alarm only in the history."""
    records = [record for record in history if record.event]
    if alarm:
        ends = [at for at, record in enumerate(records) if record.outcome == alarm.outcome]
        last = Record(alarm.outcome, alarm.arrival.event, alarm.arrival.facts)
        records = [*records[: ends[0] if ends else 0], last]
    while records and not records[-1].outcome.rule:
        records.pop()
    if not records:
        raise BadInput(f"{short(loop)} has had no warning, stop or escalation, so there is nothing to export")
    events = [
        ExportedEvent(each.event, each.facts or Facts(), each.outcome.time) for each in records if each.event
    ]
    return records[-1].outcome, events


def header_in(line: bytes) -> ExportHeader | None:
    """None if this is not the first line of an export."""
    try:
        values = msgspec.json.decode(line) if b'"export"' in line else None
    except (msgspec.DecodeError, RecursionError):
        return None
    if not (isinstance(values, dict) and values.get("type") == "export"):
        return None
    try:
        return msgspec.convert(values, ExportHeader)
    except msgspec.ValidationError as error:
        raise BadInput(f"line 1 of the export cannot be read: {error}") from None


def read_export(header: ExportHeader, lines: Iterable[bytes]) -> Iterator[ExportedEvent | ExportedState]:
    """Decode the lines that follow the header."""
    for number, line in enumerate(lines, 2):
        try:
            yield _LINE_DECODER.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"line {number} of the export, which version {header.version} wrote, cannot be read"
            raise BadInput(f"{cause}: {error}") from None


def play_export(
    header: ExportHeader,
    lines: Iterable[ExportedEvent | ExportedState],
    settings: Settings,
    rules: RulesFile | None = None,
) -> Iterator[Decision]:
    """Limits in the caller's settings win over the export's, and ``rules`` replace its repository's."""
    limits = parse_as(Limits, header.rules | settings.rules.model_dump(exclude_unset=True), "the export")
    rules = rules or parse_as(RulesFile, header.repository, "the export")
    mode = "enforce" if header.enforce else "observe"
    replay = Replay(settings.model_copy(update={"rules": limits, "mode": mode}), rules.for_all(limits))
    for line in lines:
        if isinstance(line, ExportedState):
            replay.documents = {key: bytes(body) for key, body in line.documents.items()}
        else:
            yield from replay.play([line])
