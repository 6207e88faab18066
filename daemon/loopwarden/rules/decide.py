"""The one decision function, which ``serve``, ``replay`` and ``run`` share."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import msgspec

from loopwarden.model.arrivals import Arrival, Record
from loopwarden.model.forge_state import NAMES_PREFIX, REPOSITORY_PREFIX, alias_key
from loopwarden.model.jobs import QueuedJob
from loopwarden.model.loop import Loop
from loopwarden.model.names import forge_name
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.model.policy import Policy
from loopwarden.rules import verdicts
from loopwarden.tracking import history, notices, owners
from loopwarden.tracking.context import EventResult, RuleContext
from loopwarden.tracking.documents import LOOP_PREFIX, Documents
from loopwarden.tracking.worktree.repeats import seen_key

__all__ = ["Decision", "Input", "decide", "documents_for", "mark_of"]

Input = Arrival | Dismissal
"""Both kinds have been through intake, so both have an id and a time."""

_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Decision:
    outcomes: list[Outcome] = field(default_factory=list)
    """One for each input, in order."""
    notices: list[Notice] = field(default_factory=list)
    jobs: list[QueuedJob] = field(default_factory=list)
    documents: dict[str, bytes] = field(default_factory=dict)
    """The documents that changed."""
    loops: dict[str, Loop] = field(default_factory=dict)
    """Every loop that an input bore on, as it stands now, with its next deadline."""
    history: dict[str, list[bytes]] = field(default_factory=dict)
    marks: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    """Documents that were needed and not given. The decision holds only if none of them exists."""
    crashes: list[Exception] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    """The documents that the rules looked at."""


def mark_of(item: Input) -> str:
    """Give the key by which a duplicate is recognised: the event's id within its loop."""
    about = item.event if isinstance(item, Arrival) else item
    return blake2b(f"{about.loop}\n{about.id}".encode(errors="replace"), digest_size=12).hexdigest()


def loops_of(inputs: Iterable[Input]) -> set[str]:
    return {item.event.loop for item in inputs if isinstance(item, Arrival)}


def documents_for(inputs: Iterable[Input]) -> set[str]:
    """Name the documents that these inputs need. They can lead to others: see ``Decision.missing``."""
    inputs = list(inputs)
    names = {item.event.loop if isinstance(item, Arrival) else item.loop for item in inputs}
    calls = (item for item in inputs if isinstance(item, Arrival) and (item.facts.lines or item.facts.answer))
    keys = {seen_key(item.event) for item in calls}
    for name in filter(None, names):
        keys.add(LOOP_PREFIX + name)
        if parts := forge_name(name):
            keys |= {REPOSITORY_PREFIX + parts.repository, NAMES_PREFIX + parts.repository}
            keys.add(alias_key(parts.repository))
    return keys


def decide(
    documents: Mapping[str, bytes | None], seen: Container[str], inputs: Sequence[Input], policy: Policy
) -> Decision:
    """Work out what these inputs change, in order. This does no I/O, reads no clock and alters no argument.

    An input that makes a rule raise is rejected, and leaves no trace in any loop.
    """
    inputs = list(inputs)
    crashes: list[Exception] = []
    while True:
        batch = _Batch(Documents(documents), seen, policy)
        for index, item in enumerate(inputs):
            try:
                batch.take(item)
            except Exception as error:
                if isinstance(item, Dismissal) and item.loop is None:
                    raise
                crashes.append(error)
                inputs[index] = _after_a_crash(item, error)
                break
        else:
            return batch.finish(crashes)


def _after_a_crash(item: Input, error: Exception) -> Dismissal:
    cause = f"a bug in loopwarden kept it from judging this event ({type(error).__name__})"
    if isinstance(item, Dismissal):
        # Not even the loop's state could be read.
        return msgspec.structs.replace(item, status=Status.REJECTED, loop=None, reason=cause)
    event = item.event
    return Dismissal(
        status=Status.REJECTED, reason=cause, id=event.id, loop=event.loop, type=event.type, time=item.time
    )


def _apply_to_loop(context: RuleContext) -> EventResult:
    result, loop = verdicts.apply(context), context.loop
    if result.status is Status.COUNTED:
        owners.assign(context)
        owners.record_override(context)
        for notice in context.notices:
            notice.owner = context.open(notice.loop).owner
        loop.started, loop.updated = loop.started or context.now, max(loop.updated, context.now)
    context.announce()
    return result


class _Batch:
    def __init__(self, documents: Documents, seen: Container[str], policy: Policy) -> None:
        self._documents = documents
        self._seen = seen
        self._policy = policy
        self._decision = Decision()

    def take(self, item: Input) -> None:
        if isinstance(item, Dismissal) and item.status is Status.REJECTED:
            self._dismiss(item)  # Its id stays free for a corrected event.
            return
        mark = mark_of(item)
        if mark in self._seen or mark in self._decision.marks:
            self._dismiss(_as_duplicate(item))
            return
        self._decision.marks.add(mark)
        if isinstance(item, Dismissal):
            self._dismiss(item)
        else:
            self._judge(item)

    def finish(self, crashes: list[Exception]) -> Decision:
        decision = self._decision
        decision.documents = self._documents.changed()
        decision.read, decision.missing = self._documents.read, self._documents.missing
        decision.crashes = crashes
        return decision

    def _judge(self, arrival: Arrival) -> None:
        if (event := notices.addressed(arrival.event, self._documents)) is not arrival.event:
            arrival = msgspec.structs.replace(arrival, event=event)
        context = RuleContext(arrival, self._documents, self._policy)
        result = notices.track(context) or _apply_to_loop(context)
        notices.update(context, result)
        loop = context.loop
        own = [notice for notice in context.notices if notice.loop == loop.name] or context.notices
        outcome = Outcome(
            event=event.id,
            loop=loop.name or None,
            status=result.status,
            verdict=loop.shown.verdict,
            rule=loop.shown.rule,
            reason=result.reason,
            deny=result.deny and self._policy.enforce,
            notice=own[-1].id if own else None,
            type=event.type,
            time=arrival.time,
            receipt=context.receipt,
            owner=loop.owner or msgspec.UNSET,
            unjudged=result.unjudged or msgspec.UNSET,
        )
        if outcome.deny and result.quotes == loop.standing.summary:
            outcome.short_reason = result.short_reason
        self._decision.notices += context.notices
        self._decision.jobs += context.jobs
        for name, (opened, _) in context.before.items():
            self._decision.loops[name] = opened
        self._record(loop, history.record_of(context, outcome))

    def _dismiss(self, dismissal: Dismissal) -> None:
        assert dismissal.time is not None
        outcome = Outcome(
            event=dismissal.id,
            loop=dismissal.loop,
            status=dismissal.status,
            reason=dismissal.reason,
            type=dismissal.type,
            time=dismissal.time,
        )
        loop = self._documents.loop(dismissal.loop) if dismissal.loop else None
        if loop is not None:
            outcome.verdict, outcome.rule = loop.shown.verdict, loop.shown.rule
            outcome.owner = loop.owner or msgspec.UNSET
        self._record(loop, Record(outcome))

    def _record(self, loop: Loop | None, record: Record) -> None:
        line = _encode(record)
        self._decision.outcomes.append(record.outcome)
        if loop is not None and loop.started:
            self._decision.history.setdefault(loop.name, []).append(line)


def _as_duplicate(item: Input) -> Dismissal:
    about = item.event if isinstance(item, Arrival) else item
    return Dismissal(
        status=Status.DUPLICATE,
        reason="an event with this id was already handled",
        id=about.id,
        loop=about.loop or None,
        type=about.type,
        time=item.time,
    )
