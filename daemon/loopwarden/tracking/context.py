"""The context of one event: what trackers and rules can see, and the notices and jobs that they ask for."""

from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from loopwarden.evidence.text import hash32
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Command, Edit, Intent, Sender
from loopwarden.model.finding import Finding
from loopwarden.model.history import CheckRecord
from loopwarden.model.jobs import QueuedJob, WriteReport, report_queue
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.policy import Policy
from loopwarden.tracking.documents import Documents
from loopwarden.tracking.progress import Trend

R = TypeVar("R")


class EventResult(NamedTuple):
    """What became of the event itself. The verdict is kept in the loop."""

    status: Status
    reason: str
    deny: bool = False
    quotes: str | None = None
    """The summary of a finding, if the reason ends with one."""
    short_reason: str = ""
    unjudged: str | None = None


def counted(reason: str) -> EventResult:
    return EventResult(Status.COUNTED, reason)


def ignored(reason: str) -> EventResult:
    return EventResult(Status.IGNORED, reason)


def rejected(reason: str) -> EventResult:
    return EventResult(Status.REJECTED, reason)


class RuleContext:
    def __init__(self, arrival: Arrival, documents: Documents, policy: Policy) -> None:
        self.event = arrival.event
        self.facts = arrival.facts
        self.time = arrival.time
        self.now = arrival.time.timestamp()
        self.documents = documents
        self.policy = policy
        self.limits = policy.limits_for(arrival.event.loop, _path_of(arrival) if policy.overrides else None)
        """The limits for the event's loop, and for its file if it is about exactly one."""
        self.turn = hash32(getattr(self.event, "turn", ""))
        """The hash of the model's turn that made the call, or 0 if the turn is unknown."""
        self.records: dict[type, Any] = {}
        """What the trackers found, by the class of the record."""
        self.checks: list[CheckRecord] = []
        """The check runs that go into the event's history record."""
        self.trend: Trend | None = None
        """How the latest result compares with the best so far, if a tracker compared them."""
        self.receipt: str | None = None
        self.warns_anew = False
        """A warning must be published even if the verdict was already ``warn``."""
        self.hands_over = False
        """A work item's halt, which was held back until now, must be published."""
        self.notices: list[Notice] = []
        self.jobs: list[QueuedJob] = []
        self.before: dict[str, tuple[Loop, Finding]] = {}
        """Each loop that was opened, with its standing before this event."""
        self.loop = self.open(arrival.event.loop)
        """The loop that the outcome names. A result that names only a commit goes to its pull request."""

    def open(self, name: str) -> Loop:
        """Load a loop that this event bears on."""
        loop = self.documents.loop(name)
        if name not in self.before:
            self.before[name] = loop, loop.standing
        return loop

    def standing_before(self, loop: Loop) -> Finding:
        """Give the finding that an opened loop stood under when this event came."""
        return self.before[loop.name][1]

    def note(self, record: object) -> None:
        """Hand a record to the rules. It replaces an earlier record of its class."""
        self.records[type(record)] = record

    def noted(self, kind: type[R]) -> R | None:
        return self.records.get(kind)

    def is_off(self, finding: Finding) -> bool:
        """True if the rule is turned off for this event or file, or if a person has called it wrong there."""
        if (finding.rule, finding.subject) in self.loop.episode.quiet:
            return True
        for_file = self.policy.limits_for(self.event.loop, finding.denies or finding.subject)
        return finding.rule in self.limits.off or finding.rule in for_file.off

    def notify(self, loop: Loop, kind: Kind, finding: Finding, url: str | None = None) -> Notice:
        """Publish a notice in the finding's words."""
        identity = f"{loop.name}\n{self.event.id}\n{self.now}\n{kind}\n{len(self.notices)}"
        notice = Notice(
            id=sha256(identity.encode()).hexdigest()[:16],
            time=self.time,
            loop=loop.name,
            kind=kind,
            rule=finding.rule,
            summary=finding.summary,
            evidence=list(finding.evidence),
            next=finding.next,
            branch=loop.branch,
            sha=loop.head,
            url=url or loop.url,
            owner=loop.owner,
        )
        would_deny = kind in (Kind.STOP, Kind.ESCALATE) and loop.kind in ("observed", "pull-request")
        if would_deny and not self.policy.enforce:
            notice.next = f"loopwarden is only observing. If it were enforcing, it would say:\n{notice.next}"
        self.notices.append(notice)
        return notice

    def announce(self) -> None:
        """Publish each verdict that this event changed, and ask for a report where one is due."""
        for loop, earlier in self.before.values():
            verdict, before = loop.standing.verdict, earlier.verdict
            if verdict.halts and loop.kind == "pull-request" and self.policy.enforce:
                # The usual advice on a failure or a review is to push, which the verdict forbids.
                for each in self.notices:
                    each.next = loop.standing.next if each.loop == loop.name and each.next else each.next
            if verdict is not before or (self.warns_anew and loop is self.loop):
                loop.since = self.now
            elif not self.hands_over:
                continue
            is_routine = self._is_routine(loop)
            loop.notice, loop.report = None, None
            if is_routine or (verdict is Verdict.OK and before is Verdict.DONE):
                continue
            kind = Kind.RESOLVED if verdict is Verdict.OK else Kind(verdict.value)
            notice = self.notify(loop, kind, loop.standing)
            if self.policy.reports is not None and (verdict.halts or loop.standing.rule == "context"):
                notice.report = f"{self.policy.reports}/{notice.id}.md"
                self.jobs.append(QueuedJob(report_queue(self.policy.site), WriteReport(notice)))
            loop.notice, loop.report = notice.id, notice.report

    def _is_routine(self, loop: Loop) -> bool:
        """True for what a work list deals with by itself: a failed try, its rollback and its retry."""
        verdict = loop.standing.verdict
        if not (loop.contract and loop.contract.work_item) or self.hands_over or verdict is Verdict.DONE:
            return False
        if verdict is Verdict.OK:
            return loop.notice is None
        return verdict.halts or self.event.sender is Sender.DRIVER  # An agent at work still gets its warning.


def _path_of(arrival: Arrival) -> str | None:
    event, shell = arrival.event, arrival.facts.shell
    if isinstance(event, Edit | Intent) and event.path:
        return event.path
    written = (event.writes if isinstance(event, Command) else ()) or (shell.writes if shell else ())
    return written[0] if len(written) == 1 else None
