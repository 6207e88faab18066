"""Reads from a change whether it weakens a check. Whether that matters is for the rules to say."""

from loopwarden.evidence.tamper.reading import effect_of_diff, effect_of_edit, in_diff, tests_in

__all__ = ["effect_of_diff", "effect_of_edit", "in_diff", "tests_in"]
