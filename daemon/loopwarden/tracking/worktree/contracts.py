"""Opens and extends a contract. Once open, it is locked."""

from loopwarden.evidence.text import clip
from loopwarden.model.checks import CheckLedger
from loopwarden.model.episode import Course
from loopwarden.model.events import Approve, Extend, Open
from loopwarden.model.loop import Contract, Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import history, preconditions
from loopwarden.tracking.context import EventResult, RuleContext
from loopwarden.tracking.episodes import begin_episode, clear, start_afresh


def is_closed(loop: Loop) -> bool:
    return loop.standing.verdict is Verdict.DONE or loop.standing.rule in ("max-iterations", "budget")


def on_open(step: RuleContext, event: Open) -> EventResult:
    loop, verdict = step.loop, step.loop.standing.verdict
    if loop.contract and verdict not in (Verdict.DONE, Verdict.ESCALATE):
        return EventResult(Status.REJECTED, "the contract is locked: a running loop cannot be opened again")
    if loop.contract is None and verdict.halts:
        return EventResult(
            Status.REJECTED, f"the loop stands at {verdict}, and a contract does not lift that"
        )
    if loop.contract is None and loop.standing.rule == "tamper" and loop.ledger.tampering:
        # The new contract's baseline would pass, and so would meet the goal.
        return EventResult(
            Status.REJECTED, f"{loop.standing.summary}; undo that, or have a person run `loopwarden wrong`"
        )
    if verdict is Verdict.ESCALATE and event.source.startswith(("hook", "mcp")):
        return EventResult(Status.REJECTED, "the loop is escalated, so only a person may open a new contract")
    loop.kind, loop.course = "declared", Course(opened=step.now)
    loop.contract = Contract(
        goal=clip(event.goal, 2000),
        check=clip(event.check, 1000),
        kind=event.kind,
        max=event.max or step.limits.max_iterations(event.kind),
        budget=event.budget,
        allow=list(dict.fromkeys(event.allow)),
        on_stall=event.on_stall,
    )
    loop.failure, loop.ledger, loop.receipt = None, CheckLedger(), None
    start_afresh(step, "a new contract was opened")
    history.begin_series(loop)
    return EventResult(Status.COUNTED, f"opened, for at most {loop.contract.max} iterations")


def on_extend(step: RuleContext, event: Extend) -> EventResult:
    loop, contract = step.loop, step.loop.contract
    if contract is None or loop.standing.verdict is Verdict.DONE:
        return EventResult(Status.REJECTED, "there is no open contract to extend")
    if refusal := preconditions.no_extension(event, contract.max):
        return refusal
    summary = f"the maximum was raised from {contract.max} to {event.max}: {event.reason}"
    contract.max = event.max
    if loop.standing.rule == "max-iterations":
        begin_episode(step)
        clear(step, summary)
    return EventResult(Status.COUNTED, summary)


def on_approve(step: RuleContext, event: Approve) -> EventResult:
    """Opens one gate. The budget, the iterations, tampering and an earlier stop or warning all stay."""
    loop, contract, course = step.loop, step.loop.contract, step.loop.course
    if contract is None or course is None or loop.standing.verdict is Verdict.DONE:
        return EventResult(Status.REJECTED, "there is no open contract, so there is no gate to approve")
    contract.allow = list(dict.fromkeys([*contract.allow, event.gate]))
    summary = f"a person approved `{event.gate}`: {event.reason}".removesuffix(": ")
    if loop.standing.gate == event.gate:
        earlier, course.before_gate = course.before_gate, None
        if earlier and earlier.verdict is not Verdict.OK:
            loop.standing = earlier
        else:
            clear(step, summary)
    return EventResult(Status.COUNTED, summary)
