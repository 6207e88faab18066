"""Reads the result of a check, a command, a job or a review out of a loop's history."""

from typing import NamedTuple

from loopwarden.model import events
from loopwarden.model.arrivals import Record
from loopwarden.model.checks import Measure, is_refusal, is_unearned
from loopwarden.model.facts import Selection
from loopwarden.model.outcomes import Status
from loopwarden.model.report import ReportFailure
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking import ledger
from loopwarden.tracking.progress import measure, without_known

REVIEW = "review"
_MOST_FAILURES = 50
_BRIEF_FAILURES = 5


class Run(NamedTuple):
    selection: Selection
    triage: Triage
    formal: bool = True
    """It is a real check, and not a script of the moment."""
    reported: bool = True
    """It is not one of the agent's own commands."""
    score: float | None = None
    url: str | None = None
    output: str = ""

    @property
    def name(self) -> str:
        return self.selection.key

    @property
    def fails(self) -> bool:
        return self.triage.result == "fail"

    @property
    def refused(self) -> bool:
        return self.fails and any(is_refusal(each.id) for each in self.triage.failures[:1])

    @property
    def unearned(self) -> bool:
        return is_unearned(each.id for each in self.triage.failures)

    @property
    def measure(self) -> Measure:
        return measure(self.triage, self.score)

    def mends(self, red: "Run") -> bool:
        """Whether it passes, and ran all that the other did."""
        if self.fails:
            return False
        if self.name == red.name or (self.formal and not red.formal):
            return True
        return ledger.would_clear(
            ledger.ObservedRun(self.selection, self.triage), ledger.ObservedRun(red.selection, red.triage)
        )

    def failure(self, brief: bool = False) -> ReportFailure:
        read = self.triage
        return ReportFailure(
            check=self.name,
            tool=read.tool,
            stage=read.stage,
            category=read.category,
            failures=read.failures[: _BRIEF_FAILURES if brief else _MOST_FAILURES],
            count=self.measure.failing,
            fingerprint=read.fingerprint,
            excerpt="" if brief else read.excerpt or self.output,
            url=self.url,
            refused=self.refused,
        )


def run_in(record: Record, known: list[str]) -> Run | None:
    event, facts = record.event, record.facts
    if record.outcome.status is not Status.COUNTED or facts is None:
        return None
    if isinstance(event, events.Review):
        return _review(event)
    if facts.triage is None or facts.triage.result == "unknown":
        return None
    read = without_known(facts.triage, known)
    if isinstance(event, events.Check):
        return Run(Selection(key=event.name), read, score=event.score, url=event.url, output=event.output)
    if isinstance(event, events.Log) and read.result == "fail":
        return Run(Selection(key=event.name), read, output=event.output)
    if not isinstance(event, events.Command | events.Tool):
        return None
    if run := next((run for run in facts.runs if run.triaged), None):
        return Run(run.selection, read, bool(run.selection.kinds), reported=False, output=event.output or "")
    # Release 0.1.0 recorded no runs, and gave every check a program.
    if facts.shell and not facts.shell.checks and not facts.lines and (selection := facts.shell.runs):
        formal = bool(selection.program or (read.tool and read.stage == "test"))
        return Run(selection, read, formal, reported=False, output=event.output)
    return None


def _review(review: events.Review) -> Run:
    if review.result == "approved":
        return Run(Selection(key=REVIEW), Triage(result="pass"))
    findings = [review.findings] if isinstance(review.findings, str) else review.findings
    failures = [Failed(finding) for finding in findings if finding.strip()]
    return Run(Selection(key=REVIEW), Triage(result="fail", tool=REVIEW, failures=failures))
