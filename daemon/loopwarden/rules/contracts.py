"""Opens and extends a contract. Once open, it is locked."""

from loopwarden.evidence.text import clip
from loopwarden.model.episode import Course
from loopwarden.model.events import Approve, Extend, Open
from loopwarden.model.loop import Contract, Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import gate, terms
from loopwarden.rules.standing import begin_episode, clear, start_afresh
from loopwarden.rules.step import Ruling, Step


def is_closed(loop: Loop) -> bool:
    return loop.standing.verdict is Verdict.DONE or loop.standing.rule in ("max-iterations", "budget")


def on_open(step: Step, event: Open) -> Ruling:
    loop, verdict = step.loop, step.loop.standing.verdict
    if loop.contract and verdict not in (Verdict.DONE, Verdict.ESCALATE):
        return Ruling(Status.REJECTED, "the contract is locked: a running loop cannot be opened again")
    if loop.contract is None and verdict.halts:
        return Ruling(Status.REJECTED, f"the loop stands at {verdict}, and a contract does not lift that")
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
    loop.failure, loop.activity.red, loop.activity.unchecked = None, [], False
    start_afresh(step, "a new contract was opened")
    return Ruling(Status.COUNTED, f"opened, for at most {loop.contract.max} iterations")


def on_extend(step: Step, event: Extend) -> Ruling:
    loop, contract = step.loop, step.loop.contract
    if contract is None or loop.standing.verdict is Verdict.DONE:
        return Ruling(Status.REJECTED, "there is no open contract to extend")
    if refusal := terms.no_extension(event, contract.max):
        return refusal
    summary = f"the maximum was raised from {contract.max} to {event.max}: {event.reason}"
    contract.max = event.max
    if loop.standing.rule == "max-iterations":
        begin_episode(step)
        clear(step, summary)
    return Ruling(Status.COUNTED, summary)


def on_approve(step: Step, event: Approve) -> Ruling:
    """Opens one gate. The budget, the iterations, tampering and an earlier stop or warning all stay."""
    loop, contract, course = step.loop, step.loop.contract, step.loop.course
    if contract is None or course is None or loop.standing.verdict is Verdict.DONE:
        return Ruling(Status.REJECTED, "there is no open contract, so there is no gate to approve")
    contract.allow = list(dict.fromkeys([*contract.allow, event.gate]))
    summary = f"a person approved `{event.gate}`: {event.reason}".removesuffix(": ")
    if gate.awaited(loop.standing) == event.gate:
        earlier, course.before_gate = course.before_gate, None
        if earlier and earlier.verdict is not Verdict.OK:
            loop.standing = earlier
        else:
            clear(step, summary)
    return Ruling(Status.COUNTED, summary)
