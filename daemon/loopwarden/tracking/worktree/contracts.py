"""Opens a declared loop's contract, and makes the changes that a person may make to it."""

from loopwarden.evidence.text import clip
from loopwarden.model.checks import CheckLedger
from loopwarden.model.episode import Course
from loopwarden.model.events import Approve, Extend, Open
from loopwarden.model.loop import Contract, Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking import history, preconditions
from loopwarden.tracking.context import EventResult, RuleContext, counted, rejected
from loopwarden.tracking.episodes import begin_episode, clear, start_afresh


def is_closed(loop: Loop) -> bool:
    return loop.standing.verdict is Verdict.DONE or loop.standing.rule in ("max-iterations", "budget")


def on_open(context: RuleContext, event: Open) -> EventResult:
    loop, verdict = context.loop, context.loop.standing.verdict
    if loop.contract and verdict not in (Verdict.DONE, Verdict.ESCALATE):
        return rejected("the contract is locked: a running loop cannot be opened again")
    if loop.contract is None and verdict.halts:
        return rejected(f"the loop stands at {verdict}, and a contract does not lift that")
    if loop.contract is None and loop.standing.rule == "tamper" and loop.ledger.tampering:
        # The new contract's baseline would pass, and so would meet the goal.
        return rejected(f"{loop.standing.summary}; undo that, or have a person run `loopwarden wrong`")
    if verdict is Verdict.ESCALATE and event.sender.is_agent:
        return rejected("the loop is escalated, so only a person may open a new contract")
    loop.kind, loop.course = "declared", Course(opened=context.now)
    loop.contract = Contract(
        goal=clip(event.goal, 2000),
        check=clip(event.check, 1000),
        kind=event.kind,
        max=event.max or context.limits.max_iterations(event.kind),
        budget=event.budget,
        allow=list(dict.fromkeys(event.allow)),
        on_stall=event.on_stall,
    )
    loop.failure, loop.ledger, loop.receipt = None, CheckLedger(), None
    start_afresh(context, "a new contract was opened")
    history.begin_series(loop)
    return counted(f"opened, for at most {loop.contract.max} iterations")


def on_extend(context: RuleContext, event: Extend) -> EventResult:
    loop, contract = context.loop, context.loop.contract
    if contract is None or loop.standing.verdict is Verdict.DONE:
        return rejected("there is no open contract to extend")
    if refusal := preconditions.refuse_extension(event, contract.max):
        return refusal
    summary = f"the maximum was raised from {contract.max} to {event.max}: {event.reason}"
    contract.max = event.max
    if loop.standing.rule == "max-iterations":
        begin_episode(context)
        clear(context, summary)
    return counted(summary)


def on_approve(context: RuleContext, event: Approve) -> EventResult:
    """Opens one gate. The budget, the iterations, tampering and an earlier stop or warning all stay."""
    loop, contract, course = context.loop, context.loop.contract, context.loop.course
    if contract is None or course is None or loop.standing.verdict is Verdict.DONE:
        return rejected("there is no open contract, so there is no gate to approve")
    contract.allow = list(dict.fromkeys([*contract.allow, event.gate]))
    summary = f"a person approved `{event.gate}`: {event.reason}".removesuffix(": ")
    if loop.standing.gate == event.gate:
        earlier, course.before_gate = course.before_gate, None
        if earlier and earlier.verdict is not Verdict.OK:
            loop.standing = earlier
        else:
            clear(context, summary)
    return counted(summary)
