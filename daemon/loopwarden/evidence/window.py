"""Bounds what is read of an output, so that time and memory are bounded too."""

import re

from loopwarden.text import decode

MAX_BYTES = 6 * 2**20
"""An output up to this size is read whole."""
MAX_LINE = 1000

_HEAD = 2**20
_TAIL = 3 * 2**20
_BLOCK = 2**15
_TROUBLE = (
    "FAIL",
    "Traceback (",
    "panicked at",
    "not ok ",
    "error:",
    "error[",
    "error TS",
    "[ERROR]",
)
_LONG_LINE = re.compile(rf"\n([^\n]{{{MAX_LINE - 300}}})[^\n]{{301,}}")


def window(output: str | bytes) -> tuple[str, bool]:
    """Return the text to read, and whether any was left out.

    Of a larger output it keeps the head, the tail, and as many passages that mention a failure as fit.
    """
    output = decoded(output)
    if len(output) <= MAX_BYTES:
        return output, False
    tail_start = len(output) - _TAIL
    room = (MAX_BYTES - _HEAD - _TAIL) // _BLOCK
    parts, kept_until = [output[:_HEAD]], _HEAD
    for start in range(_HEAD, tail_start, _BLOCK):
        if room > 0 and _speaks_of_failure(output[start : start + _BLOCK + 16]):
            # The next block is kept too, since a failure's details follow its heading.
            end = min(start + 2 * _BLOCK, tail_start)
            parts += (_gap(start > kept_until), output[max(start, kept_until) : end])
            room -= 1 if start < kept_until else 2
            kept_until = end
    parts += (_gap(tail_start > kept_until), output[tail_start:])
    return "".join(parts), True


def clip_lines(text: str) -> str:
    """Keep only both ends of each long line, which bounds the cost of every regular expression."""
    return _LONG_LINE.sub(lambda line: f"\n{line[1]} … {text[line.end() - 297 : line.end()]}", text)


def _gap(skipped: bool) -> str:
    return "\n…\n" if skipped else ""


def _speaks_of_failure(block: str) -> bool:
    return any(word in block for word in _TROUBLE)


def decoded(output: str | bytes) -> str:
    if isinstance(output, bytes):
        return decode(output)
    # JSON can carry half of a surrogate pair, which nothing downstream could encode.
    return output if output.isascii() else output.encode(errors="replace").decode()
