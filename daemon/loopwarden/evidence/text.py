"""Makes text small enough to store: hashes that stand for it, and excerpts of it."""

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse, repeat
from struct import pack
from zlib import crc32

from loopwarden.evidence.secrets import mask_secrets

_CONTROLS = dict.fromkeys([*range(9), *range(11, 32)], " ")
_NAME = re.compile(r"[a-z_]\w{3,60}")
_MASKING_MARGIN = 16_000


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_KEYWORDS = word_set(
    "assert async await class const else expect export false from func function import none null public "
    "return self string test this true void with"
)


def hash32(text: str) -> int:
    """Return a 32-bit hash of the text. The hash of an empty text is 0."""
    return crc32(text.encode("utf-8", "replace"))


def hash_lines(lines: Iterable[str]) -> Iterator[int]:
    """Return the ``hash32`` of each line, with no step in Python for each."""
    return map(crc32, map(str.encode, lines, repeat("utf-8"), repeat("replace")))


def line_hash(line: str) -> int:
    """Hash a line without its white space."""
    return crc32("".join(line.split()).encode("utf-8", "replace"))


def pack_hashes(hashes: Iterable[int]) -> bytes:
    """Keep two bytes of each hash, which is enough to tell whether most of some lines were seen before."""
    short = [each & 0xFFFF for each in hashes]
    return pack(f">{len(short)}H", *short)


def hashes_not_in(hashes: bytes, known: bytes) -> bytes:
    """Return the packed hashes that are not among the known ones, in their order."""
    fresh = "".join(filterfalse(_as_characters(known).__contains__, _as_characters(hashes)))
    return memoryview(fresh.encode("utf-32-le")).cast("H")[::2].tobytes()


def _as_characters(hashes: bytes) -> str:
    """Turn each hash into one character, since a text is made and searched far faster than a set."""
    wide = bytearray(b"\0\0\1\0") * (len(hashes) // 2)  # The 1 keeps clear of the surrogates.
    wide[::4], wide[1::4] = hashes[::2], hashes[1::2]
    return wide.decode("utf-32-le")


def word_hashes(text: str) -> set[int]:
    """Return the hashes of the lower-cased identifiers in a text, apart from common keywords."""
    return set(hash_lines(set(_NAME.findall(text.lower())) - _KEYWORDS))


def quote(text: str, limit: int) -> str:
    """Return about `limit` characters from the start and the end of the text, with secrets masked."""
    if not text:
        return text
    length = limit + _MASKING_MARGIN
    if len(text) > 2 * length:
        text = f"{text[:length]}\n{text[-length:]}"
    text = mask_secrets(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}\n…\n{text[-limit // 2 :]}"


def clip(text: str, size: int) -> str:
    """Cut the text to about `size` bytes. Texts that differ only in the part that is cut stay different."""
    if len(text) <= size and text.isascii() and text.isprintable():
        return text
    encoded = text.translate(_CONTROLS).encode(errors="replace")
    if len(encoded) <= size:
        return encoded.decode()
    return f"{encoded[: size - 12].decode(errors='ignore')}…#{hash32(text):08x}"


def one_line(text: str, size: int) -> str:
    line = " ".join(text[: 4 * size].split())
    short = clip(line, size)
    return short if len(short) == len(line) else short.rpartition("#")[0] or short


def plural(count: int, one: str, many: str = "") -> str:
    """``1 file``, ``2 files``."""
    return f"{count} {one if count == 1 else many or one + 's'}"
