"""The text that an edit replaced, and the text that replaced it."""

from difflib import SequenceMatcher

_MOST_LINES_COMPARED = 3000
_MOST_CHARACTERS = 64 * 1024


def replaced(before: str, after: str) -> tuple[str, str]:
    """The changed lines of all hunks, with no context."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= _MOST_LINES_COMPARED:
        hunks = [each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
        old = [line for _, start, end, _, _ in hunks for line in old[start:end]]
        new = [line for _, _, _, start, end in hunks for line in new[start:end]]
    else:
        # Aligning takes quadratic time.
        common = set(old) & set(new)
        old, new = ([line for line in lines if line not in common] for lines in (old, new))
    return "".join(old)[:_MOST_CHARACTERS], "".join(new)[:_MOST_CHARACTERS]


def _shared(old: list[str], new: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))
