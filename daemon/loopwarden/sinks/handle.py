"""One configured sink: its filters, its time limit, its counts and its health."""

import asyncio
import logging
import time
from fnmatch import fnmatchcase
from typing import Any

from loopwarden.errors import LoopwardenError
from loopwarden.model.names import short
from loopwarden.model.notices import Kind, Notice
from loopwarden.settings.sink_section import SinkSection
from loopwarden.sinks.protocol import Message, NotDelivered, Sink
from loopwarden.sinks.roster import fingerprint
from loopwarden.sinks.wording import OUTCOME, id_of, kind_of
from loopwarden.store.protocol import NOTICES, OUTCOMES, StoreDown

log = logging.getLogger(__name__)

_LONGEST_RETRY_AFTER = 3600.0


class SinkHandle:
    def __init__(self, sink: Sink[Any]) -> None:
        self.name = sink.name
        self.settings: SinkSection = sink.settings
        self.delivered = 0
        self.failed_attempts = 0
        self.kept = 0
        """These three count what this daemon did since it last loaded its settings."""
        self.error: str | None = None
        """Why the last attempt failed, or why a message that is still being retried was refused."""
        self.quiet_until = 0.0
        """On the monotonic clock: the end of the pause that the destination asked for."""
        self._sink = sink
        self._turn = asyncio.Lock()
        self._part = f"sink:{self.name}"
        self._refused: dict[str, str] = {}
        """Why each message that is still being retried was refused, by its id."""
        sink.runtime.expect(self._part)

    @property
    def asked_for_outcomes(self) -> bool:
        return OUTCOME in (self.settings.kinds or ())

    @property
    def streams(self) -> list[str]:
        return [NOTICES, OUTCOMES] if self.asked_for_outcomes or self._sink.needs_outcomes else [NOTICES]

    def wants(self, message: Message) -> bool:
        if isinstance(message, Notice):
            if message.sink is not None:
                return message.sink == self.name
            if self.settings.kinds is not None and kind_of(message) not in self.settings.kinds:
                return False
            if message.kind is Kind.HEALTH and self.settings.kinds is not None:
                return self._sink.accepts(message)  # It was asked for by name, and is about no loop.
        names = (message.loop or "", short(message.loop or ""))
        fits = any(
            name == loops or fnmatchcase(name, loops) for name in names for loops in self.settings.loops
        )
        return fits and self._sink.accepts(message)

    async def attempt(self, message: Message, *, will_retry: bool = False) -> NotDelivered | None:
        """None if it was delivered."""
        async with self._turn:
            failure = await self._send(message)
        if failure is None:
            self.delivered += 1
        else:
            self.failed_attempts += 1
            if failure.retry_after:
                self.quiet_until = time.monotonic() + min(failure.retry_after, _LONGEST_RETRY_AFTER)
        if failure is not None and will_retry and not failure.final:
            self._refused[id_of(message)] = str(failure)
        else:
            self.give_up(message)
        # A receiver that rejects this kind would otherwise bring about one health notice after another.
        if not (failure and failure.final and kind_of(message) == Kind.HEALTH):
            self._report(str(failure) if failure else next(iter(self._refused.values()), None))
        return failure

    def give_up(self, message: Message) -> None:
        """The message is no longer retried, so the sink's next success counts as a recovery."""
        if self._refused:
            self._refused.pop(id_of(message), None)

    def stand_by(self) -> None:
        """Another daemon serves this sink now, and reports on it."""
        self._refused.clear()
        self._sink.runtime.report(self._part, True, vital=False)

    async def sent_mark(self, notice: Notice) -> str:
        """The store holds this mark if the sink got the notice before it was published."""
        return f"sent:{await asyncio.to_thread(fingerprint, self.name, self.settings)}:{notice.id}"

    def _report(self, error: str | None) -> None:
        self.error = error
        mend = (
            f"Check [sinks.{self.name}] and what it points to, then run `loopwarden sinks test {self.name}`."
        )
        self._sink.runtime.report(self._part, error is None, error or "", vital=False, mend=mend)

    async def close(self) -> None:
        await self._sink.close()

    async def _send(self, message: Message) -> NotDelivered | None:
        try:
            async with asyncio.timeout(self.settings.timeout + self._sink.grace):
                await self._sink.send(message)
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
