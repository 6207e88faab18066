"""One event being judged: what a rule can see, and what it can ask for."""

from hashlib import sha256
from typing import NamedTuple

from loopwarden.evidence.text import hash32
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Command, Edit, Intent
from loopwarden.model.finding import Finding
from loopwarden.model.jobs import QueuedJob, WriteReport, report_queue
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.policy import Policy
from loopwarden.tracking.documents import Documents
from loopwarden.tracking.update import Update


class EventResult(NamedTuple):
    """What became of the event itself. Where the loop stands is read from the loop."""

    status: Status
    reason: str
    deny: bool = False


def counted(reason: str) -> EventResult:
    return EventResult(Status.COUNTED, reason)


class RuleContext:
    """Rules set ``loop.standing``; the notice of a changed verdict, and its report, follow from that."""

    __slots__ = (
        "before",
        "documents",
        "event",
        "facts",
        "jobs",
        "limits",
        "loop",
        "notices",
        "now",
        "policy",
        "time",
        "turn",
        "update",
        "warns_anew",
    )

    def __init__(self, arrival: Arrival, documents: Documents, policy: Policy) -> None:
        self.event = arrival.event
        self.facts = arrival.facts
        self.time = arrival.time
        self.now = arrival.time.timestamp()
        self.documents = documents
        self.policy = policy
        self.limits = policy.limits_for(arrival.event.loop, _path_of(arrival))
        """For the event's loop, and for its file if it is about exactly one."""
        self.turn = hash32(getattr(self.event, "turn", ""))
        """The mark of the model's turn that made the call; 0 if that is unknown."""
        self.update = Update()
        self.warns_anew = False
        """A warning is to be published, though one may stand already."""
        self.notices: list[Notice] = []
        self.jobs: list[QueuedJob] = []
        self.before: dict[str, tuple[Loop, Verdict]] = {}
        self.loop = self.open(arrival.event.loop)
        """The loop that the outcome names. A result that names only a commit is moved to its own."""

    def open(self, name: str) -> Loop:
        """Any loop that this event bears on."""
        loop = self.documents.loop(name)
        if name not in self.before:
            self.before[name] = loop, loop.standing.verdict
        return loop

    def is_off(self, finding: Finding) -> bool:
        """Whether the finding's rule is turned off for this event or its file, or was called wrong on it."""
        if (finding.rule, finding.subject) in self.loop.episode.quiet:
            return True
        own = self.policy.limits_for(self.event.loop, finding.denies or finding.subject)
        return finding.rule in self.limits.off or finding.rule in own.off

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
        )
        would_deny = kind in (Kind.STOP, Kind.ESCALATE) and loop.kind in ("observed", "pull-request")
        if would_deny and not self.policy.enforce:
            notice.next = f"loopwarden is only observing. If it were enforcing, it would say:\n{notice.next}"
        self.notices.append(notice)
        return notice

    def request_report(self, notice: Notice) -> None:
        if self.policy.reports is not None:
            notice.report = f"{self.policy.reports}/{notice.id}.md"
            self.jobs.append(QueuedJob(report_queue(self.policy.site), WriteReport(notice)))

    def announce(self) -> None:
        """Publish each verdict that this event changed."""
        for loop, before in self.before.values():
            verdict = loop.standing.verdict
            if verdict is before and not (self.warns_anew and loop is self.loop):
                continue
            loop.since, loop.notice, loop.report = self.now, None, None
            if verdict is Verdict.OK and before is Verdict.DONE:
                continue
            kind = Kind.RESOLVED if verdict is Verdict.OK else Kind(verdict.value)
            notice = self.notify(loop, kind, loop.standing)
            if verdict.halts or loop.standing.rule == "context":
                self.request_report(notice)
            loop.notice, loop.report = notice.id, notice.report


def _path_of(arrival: Arrival) -> str | None:
    event, shell = arrival.event, arrival.facts.shell
    if isinstance(event, Edit | Intent) and event.path:
        return event.path
    written = (event.writes if isinstance(event, Command) else ()) or (shell.writes if shell else ())
    return written[0] if len(written) == 1 else None
