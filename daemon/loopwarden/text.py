"""Text as people save it. This is where the bytes of a file, log or request become text.

Text is UTF-8, unless a byte-order mark says that it is UTF-16, as Notepad and PowerShell write it.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings


def decode(data: bytes, errors: str = "replace") -> str:
    """``errors`` is as for ``bytes.decode``."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    return text


def decode_chunks(chunks: Iterable[bytes]) -> Iterator[str]:
    """The text of a stream, piece by piece."""
    pieces: Iterator[str] = webencodings.iter_decode(chunks, webencodings.UTF8)[0]
    return pieces


def decode_lines(chunks: Iterable[bytes], longest: int | None = None) -> Iterator[list[str]]:
    """The lines that each chunk of a stream completes, so that a slow writer is not kept waiting.

    A line with more than ``longest`` characters is cut somewhere past that length, which bounds memory.
    """
    unfinished: list[str] = []
    length = 0
    for piece in chain(decode_chunks(chunks), ["\n"]):
        *lines, rest = unix_newlines(piece).split("\n")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, length = [], 0
            yield lines
        if longest is None or length <= longest:
            unfinished.append(rest)
            length += len(rest)


def encode_like(text: str, original: bytes) -> bytes:
    """Encode a file's new text as its old text was encoded, with the same byte-order mark."""
    old, encoding = webencodings.decode(original, webencodings.UTF8, "strict")
    mark = original.removesuffix(webencodings.encode(old, encoding))
    return mark + bytes(webencodings.encode(text, encoding))


def composed(path: str) -> str:
    """Normalise a path's Unicode, since macOS often writes an accent as a separate character."""
    return unicodedata.normalize("NFC", path)


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def unsigned_lines(message: str | None) -> list[str]:
    """The lines of a receipt without "loopwarden: ", which only an agent client's window needs."""
    return [line.removeprefix("loopwarden: ") for line in (message or "").splitlines()]


def explain_toml_error(error: Exception, text: str) -> str:
    """Add the name of the offending character if it looks like ASCII, as a pasted quote may."""
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if character.isascii():
        return str(error)
    return f"{error}; the character there is {unicodedata.name(character, ascii(character))}"
