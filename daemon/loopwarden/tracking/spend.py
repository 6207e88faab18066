"""Counts what turns spend, in a loop of any kind, and holds that against the caps."""

from loopwarden.model.events import Event, Turn
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.spend import CAP, Spend, spend_of
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.records import CapUse

NO_FALSE_ALARM = "a cap is a count and no judgement; `loopwarden resume` allows as much again"


def is_spending(event: Event) -> bool:
    """True for a turn that spent something. It counts even in a loop that is closed."""
    return isinstance(event, Turn) and bool(event.tokens or event.cost)


def on_turn(context: RuleContext, turn: Turn) -> EventResult:
    if is_spending(turn):
        spend = spend_of(turn, context.policy.prices)
        context.loop.spending.add(spend, context.now, context.policy.retention)
        if course := context.loop.course:
            used = Spend(course.tokens, course.cost) + spend
            course.tokens, course.cost = used.tokens, used.cost or 0.0
    return counted("a turn ended")


def note_caps(context: RuleContext) -> None:
    if (capped := context.loop.spending.capped).tokens or capped.cost:
        context.note(CapUse(capped.tokens, capped.cost))


def is_about_a_cap(finding: Finding) -> bool:
    return (finding.rule, finding.subject) == ("budget", CAP)


def renew(loop: Loop) -> None:
    """Give the loop its caps afresh, if a person is lifting a verdict that told them of those."""
    if is_about_a_cap(loop.standing):
        loop.spending.capped = Spend()


def move(old: Loop, new: Loop) -> None:
    """The caps follow work to its new branch. The record of spend stays where the turns were taken."""
    new.spending.capped, old.spending.capped = new.spending.capped + old.spending.capped, Spend()
