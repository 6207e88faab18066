"""A message as a sink sends it: JSON for a program, text for a person."""

import re
import unicodedata
from hashlib import sha256

import msgspec

from loopwarden.model.names import short
from loopwarden.model.notices import Kind, Notice, as_text
from loopwarden.sinks.protocol import Message

OUTCOME = "outcome"

# An `@` within a word, as in `shop@fix-cart`, is left whole so that it can be pasted into a command.
_LIVE = re.compile(
    r"(?<![A-Za-z0-9])@|@(?=everyone|here|channel|all\b|room)|<(?![\s=])|\](?=[(\[:])|\[(?=/?(?:url|img|to:))",
    re.IGNORECASE,
)
_ZERO_WIDTH_SPACE = "\u200b"
_DIRECTION_MARKS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def kind_of(message: Message) -> str:
    return message.kind.value if isinstance(message, Notice) else OUTCOME


def id_of(message: Message) -> str:
    """The same on every attempt, so that a receiver can drop repeats."""
    if isinstance(message, Notice):
        return message.id
    return sha256(msgspec.json.encode(message)).hexdigest()[:24]


def as_json(message: Message) -> bytes:
    return msgspec.json.encode(
        {"id": id_of(message), "kind": kind_of(message), **msgspec.to_builtins(message)}
    )


def title_of(message: Message) -> str:
    return " ".join(_visible(f"{kind_of(message).upper()} {short(message.loop or '')}").split())


def text_of(message: Message) -> str:
    """With nothing in it that a terminal would act on."""
    if not isinstance(message, Notice):
        ruling = f"{message.type or 'event'} {message.event} {message.status}, {message.verdict}"
        return _visible(f"OUTCOME  {short(message.loop or '-')}  {ruling}: {message.reason}")
    if message.kind is Kind.DIGEST:
        return _visible("\n\n".join([message.summary, *message.evidence]))
    return _visible(as_text(message))


def ending_of(message: Message) -> str:
    """The last lines of ``text_of``, which say where to look and what to do."""
    if not isinstance(message, Notice) or message.kind is Kind.DIGEST:
        return ""
    start = text_of(msgspec.structs.replace(message, url=None, next="", report=None))
    return text_of(message).removeprefix(start).removeprefix("\n")


def inert(text: str) -> str:
    """Reads the same, but chat and mail find no mention, tag or disguised link in it."""
    return _LIVE.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, text)


def _visible(text: str) -> str:
    def acts(each: str) -> bool:
        control = unicodedata.category(each) in ("Cc", "Cs") and each not in "\n\t"
        return control or unicodedata.bidirectional(each) in _DIRECTION_MARKS

    return "".join(ascii(each)[1:-1] if acts(each) else each for each in text)
