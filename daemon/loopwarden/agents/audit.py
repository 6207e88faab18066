"""Judges past sessions by today's rules."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from loopwarden.agents.fields import Fields
from loopwarden.agents.transcripts.claude_code import ClaudeCodeReader
from loopwarden.agents.transcripts.codex import CodexReader
from loopwarden.agents.transcripts.events import PastSession
from loopwarden.agents.transcripts.reader import Reader, SeenIds
from loopwarden.engine.intake import admit
from loopwarden.model.events import Claim, Event, Turn
from loopwarden.model.notices import Kind
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import decide, documents_for
from loopwarden.settings import Settings


async def audit(file: Path, settings: Settings) -> AsyncIterator[Event | dict[str, Any]]:
    """Each event of the session, followed by what the rules made of it."""
    documents: dict[str, bytes | None] = {}
    patterns, tokens, receipts, receipt = settings.triage.compiled(), 0, 0, None
    reader: Reader | None = None
    session: PastSession | None = None
    with file.open("rb") as lines:
        for record in (*map(Fields.parse, lines), None):
            for kind in (ClaudeCodeReader, CodexReader):
                if reader is None and record and kind.recognises(record):
                    reader = kind(SeenIds())
            if reader is None:
                continue
            for entry in reader.finish() if record is None else reader.take(record):
                session = session or PastSession(reader.client, entry.call.session, entry.call.folder)
                for event in await session.events(entry):
                    yield event
                    tokens += event.tokens if isinstance(event, Turn) else 0
                    inputs = [admit(event, "", entry.time, patterns)]
                    documents = dict.fromkeys(documents_for(inputs)) | documents
                    # The agent never got a denial, so it cannot have defied one.
                    decision = decide(documents, (), inputs, Policy(settings.rules, isinstance(event, Claim)))
                    documents.update(decision.documents)
                    outcome = decision.outcomes[0]
                    receipt = decision.loops[event.loop].receipt if event.loop in decision.loops else receipt
                    about = {"file": str(file), "time": outcome.time, "event": event.id}
                    alarms = [
                        (notice.kind, notice.rule, notice.summary)
                        for notice in decision.notices
                        if notice.kind in (Kind.WARN, Kind.STOP, Kind.ESCALATE)
                    ]
                    refused = [("refused", "false-claim", outcome.reason)] if outcome.deny else None
                    for alarm, rule, reason in refused or alarms:
                        yield {"type": "alarm", **about, "alarm": alarm, "rule": rule, "reason": reason}
                    if outcome.receipt:
                        receipts += 1
                        yield {"type": "receipt", **about, "receipt": outcome.receipt}
    if reader:
        totals = {"calls": reader.calls, "tokens": tokens, "receipts": receipts, "receipt": receipt}
        yield {"type": "session", "file": str(file), "client": reader.client.name, **totals}
