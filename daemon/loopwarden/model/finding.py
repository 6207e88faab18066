"""What a rule concludes."""

from typing import get_args

from msgspec import Struct

from loopwarden.model.events import Gate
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
    """What the finding is about, if its rule can fire on several things: a file, check, call or gate."""

    @property
    def gate(self) -> Gate | None:
        """The gate that this finding waits for a person to open."""
        return next((gate for gate in get_args(Gate) if (self.rule, self.subject) == ("gate", gate)), None)


def gravest(*findings: Finding) -> Finding:
    """Give the first of the most severe findings, or ``ok`` if there is none."""
    return max(findings, key=lambda finding: finding.verdict.severity, default=Finding())
