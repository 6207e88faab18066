"""Tracks who has taken each notice, and marks a loop as unattended when nobody takes one in time.

Being unattended is no rule's finding. It leaves the loop's standing alone and denies nothing, so the agent
that comes back can go on as if it had been on time.
"""

from msgspec.structs import replace

from loopwarden.evidence.text import clip, hash32, one_line
from loopwarden.model.bounded import remember
from loopwarden.model.driven import joined_notes
from loopwarden.model.events import Ack, Approve, Event, Extend, Reset, Resume, Sender, Tick, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop, Unattended, UntakenNotice
from loopwarden.model.notices import FOR_AN_AGENT, NOTE, NOTICE_PREFIX, UNATTENDED, Kind, Notice, NoticeRecord
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored, rejected
from loopwarden.tracking.documents import Documents
from loopwarden.tracking.episodes import PERSON_EVENTS
from loopwarden.tracking.worktree import driven, presence
from loopwarden.tracking.worktree.routing import next_deadline

_MOST_UNTAKEN = 8
_MOST_TAKERS = 32
_NOTE_BYTES = 2000
_ATTENDING = frozenset([Reset, *PERSON_EVENTS])


def addressed(event: Event, documents: Documents) -> Event:
    """An ``ack`` belongs to the loop of its notice, whichever loop it names."""
    if isinstance(event, Ack) and (loop := _record(documents, event.notice).loop):
        return replace(event, loop=loop)
    return event


def track(context: RuleContext) -> EventResult | None:
    """Handle an event that is about a notice. Give None for any other."""
    event = context.event
    if isinstance(event, Ack):
        return _on_ack(context, event)
    is_the_only_alarm = context.loop.unattended and not context.loop.standing.verdict.severity
    if is_the_only_alarm and isinstance(event, Resume | Wrong) and not event.sender.is_agent:
        return counted(f"{event.person} took over: {event.reason}".removesuffix(": "))
    return _on_overdue(context, event.notice) if isinstance(event, Tick) and event.notice else None


def update(context: RuleContext, result: EventResult) -> None:
    """Record the event's new notices, and stop waiting for an agent where its work is no longer needed."""
    # A recovery, a person's command and the next step of a driven run each show that someone attends.
    attends = type(context.event) in _ATTENDING or context.event.sender is Sender.DRIVER
    if attends and result.status is Status.COUNTED:
        context.loop.untaken = []
        _pass_on_note(context, result.reason)
    for notice in context.notices:
        record, loop = NoticeRecord.of(notice), context.open(notice.loop)
        if untaken := _as_untaken(context, loop, notice):
            record.notice = notice
            # Only the latest of each kind is kept, so that a run of comments cannot push a stop out.
            if len(loop.untaken) >= _MOST_UNTAKEN:
                loop.untaken = list({each.kind: each for each in loop.untaken}.values())
            loop.untaken.append(untaken)
        context.documents.add(NOTICE_PREFIX + notice.id, record)
    for loop, _ in context.before.values():
        if loop.untaken:
            loop.untaken = [each for each in loop.untaken if _still_asks_for_work(loop, each)]
        if loop.unattended and not any(each.overdue for each in loop.untaken):
            loop.unattended = None
            if loop.kind == "observed" and loop is context.loop:
                loop.deadline = next_deadline(context)  # Its counters may lapse again.


def _pass_on_note(context: RuleContext, what_happened: str) -> None:
    """A run puts a person's note into its prompts. Any other agent gets it through the mailbox."""
    event, loop = context.event, context.loop
    if not isinstance(event, Resume | Extend | Approve | Wrong | Reset) or not (note := event.reason.strip()):
        return
    # An agent gives its own new approach in a `reset`, unless its run has ended.
    if isinstance(event, Reset) and (event.sender.is_agent or not driven.has_ended(loop)):
        return
    if loop.run:
        loop.run.note = joined_notes(loop.run.note, clip(note, _NOTE_BYTES))
    elif own := [notice for notice in context.notices if notice.loop == loop.name]:
        own[-1].note = note
    elif loop.activity.hooked:  # The verdict is as it was, so the note needs a notice of its own.
        notice = context.notify(loop, Kind.FEEDBACK, Finding(rule=NOTE, summary=one_line(what_happened, 400)))
        notice.note, notice.owner = note, loop.owner


def _record(documents: Documents, notice_id: str) -> NoticeRecord:
    return documents.get(NOTICE_PREFIX + notice_id, NoticeRecord, NoticeRecord)


def _on_ack(context: RuleContext, ack: Ack) -> EventResult:
    loop, record = context.loop, _record(context.documents, ack.notice)
    if record.kind is None and ack.notice != loop.notice:  # Release 0.1.0 kept no record of its notices.
        return rejected(f"`notice` is unknown: no notice has the id {ack.notice[:40]!r}, or it has expired")
    who, what = one_line(ack.actor, 100) or "a program", " ".join(filter(None, [record.kind, "notice"]))
    if ack.sender is Sender.AGENT:  # An agent chooses its own name, which must not read as a person's.
        who = "an agent" if ack.actor == Sender.AGENT else f"the agent {who}"
    if hash32(ack.actor) in record.takers:
        return EventResult(Status.DUPLICATE, f"{who} has already taken the {what} {ack.notice}")
    remember(record.takers, [hash32(ack.actor)], _MOST_TAKERS)
    ids = [each.id for each in loop.untaken]
    if loop.unattended and loop.unattended.alarm in (ack.notice, record.repeats):
        loop.untaken = []
    elif ack.notice in ids:
        # Whoever has a loop's later stop or failure in hand has no use for the earlier ones.
        taken = loop.untaken.pop(place := ids.index(ack.notice))
        if taken.kind in (Kind.STOP, Kind.FAILURE):
            del loop.untaken[:place]
    verb = "was given" if ack.sender in (Sender.HOOK, Sender.MCP) else "acknowledged"
    return counted(f"{who} {verb} the {what} {ack.notice}")


def _on_overdue(context: RuleContext, notice_id: str) -> EventResult:
    loop, notice = context.loop, _record(context.documents, notice_id).notice
    untaken = next((each for each in loop.untaken if each.id == notice_id), None)
    if untaken is None or notice is None:
        return ignored("that notice no longer waits for an agent")
    untaken.overdue = True
    if loop.unattended is None:
        # One alarm covers the loop. It names the stop if there is one, since that is the gravest news.
        stop = next((each.id for each in loop.untaken if each.kind is Kind.STOP), notice_id)
        notice = _record(context.documents, stop).notice or notice
        for each in loop.untaken:
            each.overdue |= each.id == stop
        finding = Finding(
            Verdict.ESCALATE,
            UNATTENDED,
            f"No agent took this in time: {clip(notice.summary, 800)}",
            tuple(notice.evidence),
            "The agent that works here has ended, is busy, or does not listen. Prompt it, or take over and "
            f"say so: loopwarden ack {notice.id}",
        )
        alarm = context.notify(loop, Kind.ESCALATE, finding, notice.url)
        alarm.report, alarm.next = notice.report, finding.next
        loop.unattended = Unattended(replace(finding, evidence=()), notice.id, alarm.id, context.now)
    return counted(f"no agent took the notice {notice_id} in time")


def _as_untaken(context: RuleContext, loop: Loop, notice: Notice) -> UntakenNotice | None:
    """Give None if no agent is asked to act on this notice."""
    if notice.kind not in FOR_AN_AGENT or notice.rule == NOTE:
        return None
    if notice.kind is Kind.STOP and not context.policy.enforce:
        return None
    sender, state = context.event.sender, loop.forge
    if state and loop.kind == "pull-request":
        # A failure that waited for its log can follow its stop, and is in the hands of whoever took that.
        was_stopped = context.standing_before(loop).verdict is Verdict.STOP
        is_in_hand = was_stopped and all(each.id != loop.notice for each in loop.untaken)
        if not state.strict or (is_in_hand and notice.kind is Kind.FAILURE):
            return None
        without_hooks = bool(state.agent or state.named) and notice.kind in (Kind.STOP, Kind.FAILURE)
    elif state or loop.kind == "schedule":
        without_hooks = False
    elif notice.kind is not Kind.STOP or sender in (Sender.DRIVER, Sender.TRACK, Sender.CLI):
        return None  # These senders act on the verdict that they get back.
    elif presence.from_watcher(context.event):
        if not presence.has_hooks(context):
            return None
        without_hooks = False
    else:
        without_hooks = sender is not Sender.HOOK
    return UntakenNotice(notice.id, notice.kind, hash32(loop.head or ""), without_hooks)


def _still_asks_for_work(loop: Loop, untaken: UntakenNotice) -> bool:
    if loop.standing.verdict in (Verdict.DONE, Verdict.ESCALATE):
        return False
    if untaken.kind in (Kind.STOP, Kind.WARN):
        return untaken.id == loop.notice
    if loop.forge is None:
        return loop.failure is not None
    # A push shows that someone is at work, though they never said so.
    if untaken.head != hash32(loop.head or ""):
        return False
    return untaken.kind is Kind.FEEDBACK or (loop.forge.head is not None and loop.forge.head.is_at_fault)
