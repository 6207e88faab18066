"""What was read from an event's text. Rules see these facts, never the raw text."""

from msgspec import Struct

from loopwarden.model.triage import Tampering, Triage


class Facts(Struct, kw_only=True, omit_defaults=True):
    triage: Triage | None = None
    """For a check, a log, or a command that ran tests, a build or a linter."""
    tampering: list[Tampering] = []
    """For an edit or a commit's diff."""
    files: list[str] = []
    """The files that a commit's diff touches."""
