"""Sinks take notices to people and programs. This module holds what a sink implements and what it sends.

A sink only sends one message. Filters, time limits, retries and dead letters are handled in ``delivery``.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from hashlib import sha256
from importlib import import_module
from typing import Any, Generic, TypeVar

import msgspec

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import Unreachable
from loopwarden.model.names import short
from loopwarden.model.notices import Kind, Notice, as_text
from loopwarden.model.outcomes import Outcome
from loopwarden.settings.sinks import SinkSection
from loopwarden.store.protocol import NOTICES, OUTCOMES

S = TypeVar("S", bound=SinkSection)
Message = Notice | Outcome
OUTCOME = "outcome"

# An `@` within a word, as in `shop@fix-cart`, is left whole so that it can be pasted into a command.
_MARKUP = re.compile(
    r"(?<![A-Za-z0-9])@|@(?=everyone|here|channel|all\b|room)|<(?![\s=])|\](?=[(\[:])|\[(?=/?(?:url|img|to:))",
    re.IGNORECASE,
)
_ZERO_WIDTH_SPACE = "\u200b"
_DIRECTION_MARKS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class NotDelivered(Unreachable):
    """An attempt to send failed. The cause is logged and shown, so it must hold no secret."""

    def __init__(
        self,
        cause: str,
        retry_after: float | None = None,
        final: bool = False,
        partial: bool = False,
        own_loop_only: bool = False,
    ) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        """If the whole destination is unavailable, the seconds that it asked us to wait, or 0."""
        self.final = final
        """A retry cannot help, so the message becomes a dead letter at once."""
        self.partial = partial
        """Some recipients have the message, and a retry will skip them. It delays no other message."""
        self.own_loop_only = own_loop_only
        """The sink cannot reach this loop just now. It can reach others, so their messages do not wait."""


class Sink(ABC, Generic[S]):
    """One destination. It gets its messages one at a time, and each at least once.

    Messages come in order, except that one which is refused again and again is overtaken.
    A sink also gets notices of kind ``test``, ``digest`` and ``health``, whose ``loop`` need not exist.
    """

    needs_outcomes = False
    """If true, the sink gets the outcomes of its loops whatever the ``kinds`` setting says."""
    grace = 0.0
    """Seconds allowed beyond ``timeout``, for a sink that enforces that limit itself and then cleans up."""

    def __init__(self, name: str, settings: S, runtime: Runtime) -> None:
        """A constructor must do no I/O."""
        self.name = name
        self.settings = settings
        self.runtime = runtime

    @property
    def streams(self) -> list[str]:
        wants_outcomes = self.needs_outcomes or OUTCOME in (self.settings.kinds or ())
        return [NOTICES, OUTCOMES] if wants_outcomes else [NOTICES]

    def accepts(self, message: Message) -> bool:
        """The sink's own filter, applied after the user's. It may see every outcome, so it must be quick."""
        return True

    def subject_of(self, message: Message) -> object:
        """Of the outcomes that only prompt the sink, one for each subject is enough."""
        return message.loop

    @abstractmethod
    async def send(self, message: Message) -> None:
        """Returns once the message is delivered. Of any exception, only a LoopwardenError's text is shown."""

    async def run(self) -> None:
        """Work that no message prompts. If a sink has any, it runs beside ``send`` until the daemon stops."""

    async def close(self) -> None:
        """Called once, when the daemon stops or reloads."""


def make_sink(name: str, settings: SinkSection, runtime: Runtime) -> Sink[Any]:
    """The kind ``file`` is the class ``FileSink`` in ``file.py``. Only the kinds in use are imported."""
    module = import_module(f"{__name__}.{settings.kind}")
    class_name = settings.kind.title().replace("_", "") + "Sink"
    sink: Sink[Any] = getattr(module, class_name)(name, settings, runtime)
    return sink


def kind_of(message: Message) -> str:
    return message.kind.value if isinstance(message, Notice) else OUTCOME


def id_of(message: Message) -> str:
    """The id is the same on every attempt, so a receiver can drop repeats."""
    if isinstance(message, Notice):
        return message.id
    return sha256(msgspec.json.encode(message)).hexdigest()[:24]


def as_json(message: Message) -> bytes:
    fields = {"id": id_of(message), "kind": kind_of(message), **msgspec.to_builtins(message)}
    return msgspec.json.encode(fields)


def title_of(message: Message) -> str:
    return " ".join(_escape_controls(f"{kind_of(message).upper()} {short(message.loop or '')}").split())


def text_of(message: Message) -> str:
    """The message for a person to read, with every character that a terminal would act on escaped."""
    if not isinstance(message, Notice):
        result = f"{message.type or 'event'} {message.event} {message.status}, {message.verdict}"
        text = f"OUTCOME  {short(message.loop or '-')}  {result}: {message.reason}"
    elif message.kind is Kind.DIGEST:
        text = "\n\n".join([message.summary, *message.evidence])
    else:
        text = as_text(message)
    return _escape_controls(text)


def disarm_markup(text: str) -> str:
    """Adds zero-width spaces, so that chat and mail find no mention, tag or disguised link in the text."""
    return _MARKUP.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, text)


def _escape_controls(text: str) -> str:
    def is_control(each: str) -> bool:
        control = unicodedata.category(each) in ("Cc", "Cs") and each not in "\n\t"
        return control or unicodedata.bidirectional(each) in _DIRECTION_MARKS

    return "".join(ascii(each)[1:-1] if is_control(each) else each for each in text)
