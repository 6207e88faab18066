"""Repeats an escalation that nobody has taken up."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from loopwarden.engine.consumers import consume
from loopwarden.engine.documents import notice_in
from loopwarden.engine.publish import add_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.store.protocol import NOTICES, Conflict, Entry, Receipt, Transaction, Write

REMINDERS = "reminders"
"""The name of the consumer group, and of the timer."""
_POLL_SECONDS = 30.0


class _Reminder(Struct):
    notice: Notice
    due: float
    sent: int = 0


async def schedule_reminders(runtime: Runtime) -> None:
    """Sets a timer for each escalation. Runs even with reminders off, or its group would hold the stream."""
    settings = runtime.settings.notify

    async def schedule(entries: Sequence[Entry]) -> None:
        commit = Transaction(receipts=[Receipt(NOTICES, REMINDERS, entry.id) for entry in entries])
        for entry in entries if settings.reminders else ():
            notice = notice_in(entry)
            if notice and notice.kind is Kind.ESCALATE and notice.repeats is None:
                _schedule(runtime, commit, _Reminder(notice, entry.arrived + settings.remind_after))
        # On a conflict another daemon has taken some entries over, and the rest are read again.
        with suppress(Conflict):
            await runtime.store.commit(commit)

    await consume(runtime.store, NOTICES, REMINDERS, runtime.site, schedule, batch=200)


async def send_reminders(runtime: Runtime) -> None:
    """Publishes each reminder when its timer is due, for ever."""
    while True:
        due = await runtime.store.due(REMINDERS, await runtime.store.now())
        for notice_id, _ in due:
            with suppress(Conflict):
                await _repeat(runtime, notice_id)
        if not due:
            await asyncio.sleep(min(runtime.settings.notify.remind_after / 4, _POLL_SECONDS))


async def _repeat(runtime: Runtime, notice_id: str) -> None:
    """The commit checks the document's version, so only one daemon publishes the reminder."""
    key, settings, now = f"reminder:{notice_id}", runtime.settings.notify, await runtime.store.now()
    loaded = await runtime.store.load([key])
    commit = Transaction(
        {key: loaded.version_of(key)}, {key: Write(None)}, due={(REMINDERS, notice_id): None}
    )
    if body := loaded.body_of(key):
        reminder = msgspec.json.decode(body, type=_Reminder)
        if reminder.due > now:
            return
        loop = await runtime.reader.loop(reminder.notice.loop)
        stands = loop is not None and loop.standing.verdict is Verdict.ESCALATE and loop.notice == notice_id
        stands |= loop is not None and loop.unattended is not None and loop.unattended.alarm == notice_id
        if loop and stands and reminder.sent < settings.reminders:
            reminder.notice.owner = loop.owner  # The pull request may have been reassigned.
            reminder.sent, reminder.due = reminder.sent + 1, now + settings.remind_after
            add_notice(commit, _reminder_notice(reminder, now))
            if reminder.sent < settings.reminders:
                _schedule(runtime, commit, reminder)
    await runtime.store.commit(commit)


def _schedule(runtime: Runtime, commit: Transaction, reminder: _Reminder) -> None:
    ttl = runtime.settings.notify.remind_after + runtime.settings.retention.loops
    commit.writes[f"reminder:{reminder.notice.id}"] = Write(msgspec.json.encode(reminder), ttl)
    commit.due[REMINDERS, reminder.notice.id] = reminder.due


def _reminder_notice(reminder: _Reminder, now: float) -> Notice:
    """The reminder has an id of its own, or a receiver would drop it as a repeat."""
    first = reminder.notice
    return msgspec.structs.replace(
        first,
        id=f"{first.id}-{reminder.sent}",
        time=datetime.fromtimestamp(now, UTC),
        summary=f"Still waiting for a person (reminder {reminder.sent}): {first.summary}",
        repeats=first.id,
    )
