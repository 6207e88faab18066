"""What a rule concludes."""

from msgspec import Struct

from loopwarden.model.outcomes import Verdict

__all__ = ["Finding"]


class Finding(Struct, frozen=True, omit_defaults=True):
    """A rule's judgement. The one in force is the loop's standing."""

    verdict: Verdict = Verdict.OK
    rule: str | None = None
    summary: str = ""
    evidence: tuple[str, ...] = ()
    next: str = ""
    denies: str | None = None
    """The one file that a stop denies, if it is limited to one."""
    subject: str | None = None
    """What it is about, where the rule can fire on several things: a file, a check, a call or a gate."""
