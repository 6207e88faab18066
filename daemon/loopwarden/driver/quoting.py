"""Other programs' text, cut to size and set apart as data."""

import re

from loopwarden.evidence.noise import plain


def fenced(text: str) -> str:
    """No line of the text can close the fence."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def abridged(output: str, size: int) -> str:
    """The start, where the first error is, and more of the end, where the summary is."""
    text = plain(output).strip("\n")
    if len(text) <= size:
        return text
    head, tail = text[: size // 3], text[-size * 2 // 3 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters left out ...]\n{tail}"


def last_words(output: str, size: int = 600) -> str:
    text = plain(output[-4 * size :]).strip()
    return text if len(text) <= size else "..." + text[-size:]


def listed(names: tuple[str, ...] | list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
