"""What a destination implements. Filters, time limits, retries and keeping are done for it."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import Unreachable
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Outcome
from loopwarden.settings.sink_section import SinkSection

S = TypeVar("S", bound=SinkSection)
Message = Notice | Outcome


class NotDelivered(Unreachable):
    """The cause is logged and shown, so it must hold no secret."""

    def __init__(
        self, cause: str, retry_after: float | None = None, final: bool = False, partial: bool = False
    ) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        """Set when the destination as a whole is unavailable: the seconds that it asked for, or 0."""
        self.final = final
        """Trying this message again will not help: it is set aside at once, and the next one is sent."""
        self.partial = partial
        """Some recipients have it, and a further attempt will skip them. It holds up no other message."""


class Sink(ABC, Generic[S]):
    """Messages come one at a time, and at least once. Returning means delivered.

    They come in order, except that one which is refused again and again is overtaken.
    Any exception counts as a failed attempt; only a LoopwardenError's text is shown.
    A sink also gets notices of kind ``test``, ``digest`` and ``health``, whose ``loop`` need not exist.
    """

    needs_outcomes = False
    """Whether it gets the outcomes of its loops whatever ``kinds`` says."""
    grace = 0.0
    """Seconds beyond ``timeout``, for a sink that keeps to that limit itself and then has work to finish."""

    def __init__(self, name: str, settings: S, runtime: Runtime) -> None:
        """Does no I/O."""
        self.name = name
        self.settings = settings
        self.runtime = runtime

    def accepts(self, message: Message) -> bool:
        """Asked after the user's filters. It must be quick: it may see every outcome."""
        return True

    @abstractmethod
    async def send(self, message: Message) -> None: ...

    async def close(self) -> None:
        """Called once, when the daemon stops or reloads."""
