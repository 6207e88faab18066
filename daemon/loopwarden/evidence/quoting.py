"""Formats text for people to read, so that another program's output is short and can only be data."""

import re

from loopwarden.evidence.noise import plain

_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)
_MARKUP = re.compile(r"[\\`*|~]|<(?=\S)|&(?=#?\w+;)|(?<=\])[(\[]|(?<!\w)_+(?!_)|_+(?!\w)")


def fenced(text: str, language: str = "text") -> str:
    """Return a Markdown code block that no line of the text can close."""
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}{language}\n{_visible(text).rstrip()}\n{fence}"


def code(text: str) -> str:
    """Return a Markdown code span that nothing in the text can end."""
    line = _visible(text).replace("\n", " ")
    ticks = "`" * (_longest_ticks(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line.strip() else f"{ticks}{line}{ticks}"


def prose(text: str) -> str:
    """Escape text for a Markdown line or a table's cell, so that it shows no link, tag or emphasis."""
    line = _visible(" ".join(text.split()))
    return _MARKUP.sub(lambda markup: "".join(f"\\{each}" for each in markup[0]), line)


def _visible(text: str) -> str:
    return _UNSEEN.sub(lambda unseen: ascii(unseen[0])[1:-1], text.replace("\r\n", "\n"))


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def abridged(output: str, size: int) -> str:
    """Keep the start, where the first error is, and more of the end, where the summary is."""
    text = plain(output).strip("\n")
    if len(text) <= size:
        return text
    head, tail = text[: size // 3], text[-size * 2 // 3 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters left out ...]\n{tail}"


def last_words(output: str, size: int = 600) -> str:
    text = plain(output[-4 * size :]).strip()
    end = "\n".join(text[-size:].split("\n")[-max(1, size // 50) :])
    return text if end == text else "..." + end


def listed(names: tuple[str, ...] | list[str], most: int = 5) -> str:
    """Join the names as in ``a.py, b.py and 3 more``."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def money(amount: float) -> str:
    """An amount in the user's own currency. One below a cent does not show as nothing."""
    return f"{amount:,.2f}" if amount >= 0.01 or not amount else f"{amount:.9f}".rstrip("0")


def spent(tokens: int, cost: float | None, unpriced_tokens: int) -> str:
    """Says what was spent, and never passes an unknown cost off as 0."""
    amount = "unknown" if cost is None else f"at least {money(cost)}" if unpriced_tokens else money(cost)
    return f"{tokens:,} token{'s' * (tokens != 1)}, cost {amount}" if tokens else f"cost {amount}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    if seconds < 7200:
        return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 3 * 86400 else f"{seconds / 86400:.0f} days"
