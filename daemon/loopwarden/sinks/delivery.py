"""Delivers the messages of a stream to a sink, each at least once.

An entry stays pending in the sink's group until it is delivered or set aside as a dead letter, so a restart
loses none.
"""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopwarden.engine.consumers import RENEW_SECONDS, run_with_lease
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import LoopwardenError
from loopwarden.model.notices import Kind, Notice
from loopwarden.reports.deliveries import DeliveryState, record_deliveries
from loopwarden.settings.features import NotifySettings
from loopwarden.settings.sinks import SinkSection, passes_filters
from loopwarden.sinks import OUTCOME, Message, NotDelivered, Sink, id_of, kind_of
from loopwarden.sinks.dead_letters import DeadLetter, store_dead_letters
from loopwarden.sinks.groups import GroupReader, fingerprint, has_shared_sink
from loopwarden.store.protocol import NOTICES, Entry, StoreDown

log = logging.getLogger(__name__)

WINDOW = 200
"""How many waiting messages a worker holds in memory."""
_MOST_STUCK = 2000
"""How many more it holds of those that wait only for their own loop's forge or installation."""
ATTEMPTS_IN_ORDER = 4
"""After this many refusals the fault may lie in the message, so the ones behind it are tried too."""
REPORT_SECONDS = 5.0
_WAIT_SECONDS = 5.0
_LONGEST_RETRY_AFTER = 3600.0
# A message that outlived `retry_for` while the daemon was down is still tried for this long.
_GRACE_SECONDS = 600.0


def backoff(attempts: int, settings: NotifySettings) -> float:
    """The pause after that many failed attempts, with jitter."""
    pause = min(settings.first_retry * 2.0 ** min(attempts - 1, 40), settings.longest_retry)
    return pause * (1 - random.random() / 4)


class SinkHandle:
    """Wraps a sink in its filters and its time limit, and tracks its health.

    The counts cover what this daemon did since it last loaded its settings.
    """

    def __init__(self, sink: Sink[Any]) -> None:
        self.sink = sink
        self.name = sink.name
        self.settings: SinkSection = sink.settings
        self.part = f"sink:{self.name}"
        self.delivered = 0
        self.failed_attempts = 0
        self.dead_letters = 0
        self.error: str | None = None
        """Why the last attempt failed, or why a message that is still being retried was refused."""
        self.paused_until = 0.0
        """When the pause that the destination asked for ends, on the monotonic clock."""
        self._sending = asyncio.Lock()
        self._refused: dict[str, str] = {}
        """Why each message that is still being retried was refused, by its id."""
        sink.runtime.expect(self.part)

    def wants(self, message: Message) -> bool:
        if isinstance(message, Notice):
            if message.sink is not None:
                return message.sink == self.name
            if message.kind is Kind.HEALTH and Kind.HEALTH in (self.settings.kinds or ()):
                return self.sink.accepts(message)  # A health notice is about no loop, so `loops` is skipped.
        kind = kind_of(message) if isinstance(message, Notice) else None
        matches = passes_filters(kind, message.loop or "", self.settings.kinds, self.settings.loops)
        return matches and self._wants_owner(message) and self.sink.accepts(message)

    def _wants_owner(self, message: Message) -> bool:
        owners, me = self.settings.owners, self.sink.runtime.engine.me
        if not owners or not message.owner:
            return not owners or isinstance(message, Notice)  # See ``is_left_to_others``.
        return me.is_one_of(owners, message.loop or "", message.owner)

    async def is_left_to_others(self, message: Message) -> bool:
        """A person's sink gets a notice that has no owner only if no sink for everyone takes it."""
        if not self.settings.owners or not isinstance(message, Notice) or message.owner or message.sink:
            return False
        return message.kind is not Kind.HEALTH and await has_shared_sink(self.sink.runtime, message)

    async def attempt(self, message: Message, *, will_retry: bool = False) -> NotDelivered | None:
        """Tries once to send the message. Returns the failure, or None if it was delivered."""
        async with self._sending:
            failure = await self._send(message)
        if failure is None:
            self.delivered += 1
        else:
            self.failed_attempts += 1
            if failure.retry_after:
                self.paused_until = time.monotonic() + min(failure.retry_after, _LONGEST_RETRY_AFTER)
        if failure is not None and will_retry and not failure.final:
            self._refused[id_of(message)] = str(failure)
        else:
            self.forget_refusal(message)
        # If a rejected health notice counted as a fault, each one would bring about the next.
        if not (failure and failure.final and kind_of(message) == Kind.HEALTH):
            self._report(str(failure) if failure else next(iter(self._refused.values()), None))
        return failure

    def forget_refusal(self, message: Message) -> None:
        """The message is no longer retried, so the sink's next success counts as a recovery."""
        if self._refused:
            self._refused.pop(id_of(message), None)

    def stand_by(self) -> None:
        """Another daemon serves this sink now, and reports on its health."""
        self._refused.clear()
        self.sink.runtime.report(self.part, True, vital=False)

    async def sent_key(self, notice: Notice) -> str:
        """The store holds this key if the sink got the notice directly, before it was published."""
        return f"sent:{await fingerprint(self.sink)}:{notice.id}"

    def _report(self, error: str | None) -> None:
        self.error, name = error, self.name
        mend = f"Check [sinks.{name}] and what it points to, then run `loopwarden sinks test {name}`."
        self.sink.runtime.report(self.part, error is None, error or "", vital=False, mend=mend)

    async def _send(self, message: Message) -> NotDelivered | None:
        try:
            async with asyncio.timeout(self.settings.timeout + self.sink.grace):
                await self.sink.send(message)
        except StoreDown:
            raise
        except NotDelivered as failure:
            return failure
        except TimeoutError:
            return NotDelivered(f"no answer in {self.settings.timeout:g} s", retry_after=0)
        except LoopwardenError as error:
            return NotDelivered(str(error))
        except Exception as error:
            cause = f"a bug in loopwarden kept it from sending ({type(error).__name__})"
            if cause != self.error:
                log.exception("sink %s crashed", self.name)
            return NotDelivered(cause)
        return None


@dataclass
class _PendingMessage:
    entry: Entry
    message: Message
    attempts: int = 0
    cause: str | None = None
    partial: bool = False
    """Some of the sink's recipients have the message already."""
    own_loop_only: bool = False


class SinkWorker:
    """Feeds one stream to one sink, in order, and retries what fails."""

    def __init__(self, runtime: Runtime, handle: SinkHandle, stream: str, group: str) -> None:
        self._runtime = runtime
        self._handle = handle
        self._stream = stream
        self._group = group
        self._reader = GroupReader(runtime, stream, group)
        self._window: dict[str, _PendingMessage] = {}
        self._retry_at = 0.0
        self._partial_retry_at = 0.0
        self._blocked = False
        """True while new messages must wait for the next retry."""
        self._behind_since = math.inf

    async def run(self) -> None:
        """Runs for ever. Only one daemon at a time serves a group, which keeps the messages in order."""
        while True:
            await run_with_lease(
                self._runtime.store, f"{self._group}:{self._stream}", self._runtime.site, self._serve
            )
            if self._stream == NOTICES:
                self._handle.stand_by()
            await asyncio.sleep(RENEW_SECONDS)

    async def _serve(self) -> None:
        await self._reader.join()
        self._window.clear()
        self._blocked, self._behind_since = False, math.inf
        try:
            while True:
                await self._reader.save()
                await self._fill_window()
                await self._set_aside(self._overdue())
                if self._window and self._seconds_to_next_round() <= 0:
                    await self._send_round()
        finally:
            with suppress(StoreDown, TimeoutError):
                async with asyncio.timeout(1):
                    await self._reader.save()

    def _seconds_to_next_round(self) -> float:
        times = [self._partial_retry_at] if self._waiting(partial=True) else []
        if unsent := self._waiting(partial=False):
            untried = not self._blocked and any(not each.attempts for each in unsent)
            times.append(0 if untried else self._retry_at)
        return max(min(times), self._handle.paused_until) - time.monotonic()

    def _waiting(self, *, partial: bool) -> list[_PendingMessage]:
        return [each for each in self._window.values() if each.partial is partial]

    async def _fill_window(self) -> None:
        wait = max(0, min(self._seconds_to_next_round(), _WAIT_SECONDS)) if self._window else _WAIT_SECONDS
        stuck = sum(each.own_loop_only for each in self._window.values())
        if (room := WINDOW + min(stuck, _MOST_STUCK) - len(self._window)) <= 0:
            await asyncio.sleep(wait)
            return
        entries = await self._reader.take(room, reclaim=not self._window, block=wait) or []
        if not self._window and len(entries) < room:
            self._behind_since = math.inf
        self._behind_since = min(self._behind_since, time.monotonic())
        for entry in entries:
            if (message := self._reader.decode(entry)) is None:
                warning = "entry %s of the %s stream cannot be read, and is skipped"
                log.warning(warning, entry.id, self._stream)
            if message and self._handle.wants(message) and not await self._handle.is_left_to_others(message):
                self._window.setdefault(entry.id, _PendingMessage(entry, message))
            else:
                self._reader.finish(entry)

    async def _send_round(self) -> None:
        """Tries the messages that no recipient has, oldest first, and then the partly delivered ones."""
        unsent = self._waiting(partial=False)
        due = time.monotonic() >= self._retry_at
        if due or not (self._blocked or all(each.attempts for each in unsent)):
            self._blocked = False
            for pending in unsent:
                if (due or not pending.own_loop_only) and not await self._try(pending):
                    break
        if time.monotonic() >= self._partial_retry_at:
            for pending in self._waiting(partial=True):
                # One failed attempt is enough to show that a recipient is still unreachable.
                if not await self._try(pending) or pending.entry.id in self._window:
                    break
        # Messages that wait for a dead recipient get half of the window, so the others are still served.
        await self._set_aside(self._waiting(partial=True)[: -(WINDOW // 2)])

    async def _try(self, pending: _PendingMessage) -> bool:
        """Returns whether the next message may be tried too."""
        if self._handle.paused_until > time.monotonic():
            return False
        await self._wait_for_report(pending)
        sent = await self._was_sent_directly(pending.message)
        failure = None if sent else await self._handle.attempt(pending.message, will_retry=True)
        if failure is None:
            self._finish(pending)
            # Outcomes come by the thousand, so those of one round share a commit.
            if self._stream == NOTICES:
                await self._reader.save()
                await self._record("delivered", [(pending.message, None)])
            return True
        pending.attempts, pending.cause = pending.attempts + 1, str(failure)
        if failure.final:
            await self._set_aside([pending])
            return True
        if pending.attempts == 1:
            await self._record("retrying", [(pending.message, pending.cause)])
        pause = backoff(pending.attempts, self._runtime.settings.notify)
        if failure.partial or pending.partial:
            if pending.partial or not self._waiting(partial=True):
                self._partial_retry_at = time.monotonic() + pause
            pending.partial = True
            return True
        self._retry_at = time.monotonic() + pause
        pending.own_loop_only = failure.own_loop_only
        if failure.own_loop_only:
            self._drop_if_redundant(pending)
            return True
        self._blocked = failure.retry_after is not None or pending.attempts < ATTEMPTS_IN_ORDER
        return not self._blocked

    async def _record(self, state: DeliveryState, messages: list[tuple[Message, str | None]]) -> None:
        await record_deliveries(self._runtime, self._handle.name, state, messages)

    def _drop_if_redundant(self, pending: _PendingMessage) -> None:
        """One waiting outcome is enough to make the sink look at a loop. More would fill the window."""
        subject_of = self._handle.sink.subject_of
        others = (subject_of(each.message) for each in self._window.values() if each is not pending)
        if self._only_prompts and subject_of(pending.message) in others:
            self._finish(pending)

    @property
    def _only_prompts(self) -> bool:
        """True for outcomes that the user did not ask for, which only prompt the sink to look at a loop."""
        return self._stream != NOTICES and OUTCOME not in (self._handle.settings.kinds or ())

    async def _was_sent_directly(self, message: Message) -> bool:
        """While the store is down, health notices go straight to the sinks, and are published later."""
        if not (isinstance(message, Notice) and message.kind is Kind.HEALTH):
            return False
        return bool((await self._runtime.store.load(marks=[await self._handle.sent_key(message)])).marks)

    async def _wait_for_report(self, pending: _PendingMessage) -> None:
        """A notice's report is written just after the notice is published."""
        if pending.attempts or not (isinstance(pending.message, Notice) and pending.message.report):
            return
        report = Path(pending.message.report)
        if report.parent == self._runtime.settings.reports_dir:
            deadline = min(pending.entry.arrived, time.time()) + REPORT_SECONDS
            while time.time() < deadline and not report.exists():
                await asyncio.sleep(0.05)

    def _overdue(self) -> list[_PendingMessage]:
        """The messages older than ``retry_for``. A dead or slow sink must not hold the stream for ever."""
        limit = self._handle.settings.retry_for
        if time.monotonic() - self._behind_since < min(limit, _GRACE_SECONDS):
            return []
        return [each for each in self._window.values() if time.time() - each.entry.arrived > limit]

    async def _set_aside(self, messages: list[_PendingMessage]) -> None:
        handle, name = self._handle, self._handle.name
        if messages and not self._only_prompts:
            cause = handle.error or "the sink is too slow to keep up"
            letters = [
                DeadLetter.of(name, self._group, each.entry, each.message, each.cause or cause, each.attempts)
                for each in messages
            ]
            await store_dead_letters(self._runtime, letters)
            await self._record("failed", [(each.message, each.cause) for each in letters])
            handle.dead_letters += len(letters)
            warning = "sink %s: %d set aside (%s); see `loopwarden sinks failed`"
            log.warning(warning, name, len(letters), letters[0].cause)
        for pending in messages:
            self._finish(pending)

    def _finish(self, pending: _PendingMessage) -> None:
        del self._window[pending.entry.id]
        self._reader.finish(pending.entry)
        self._handle.forget_refusal(pending.message)
