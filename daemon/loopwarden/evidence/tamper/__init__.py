"""Reads from a change whether it weakens a check. Whether that matters is for the rules to say."""

from loopwarden.evidence.tamper.reading import in_diff, in_edit

__all__ = ["in_diff", "in_edit"]
