"""Applies the end of an agent's turn."""

from loopwarden.model.events import Turn
from loopwarden.rules import context, dialogue, presence
from loopwarden.rules.standing import counted
from loopwarden.rules.step import Ruling, Step

_MOST = 2**60


def on_turn(step: Step, turn: Turn) -> Ruling:
    if turn.tools is not None:
        presence.end_all(step)
    if course := step.loop.course:
        course.tokens, course.cost = (
            min(course.tokens + turn.tokens, _MOST),
            min(course.cost + turn.cost, _MOST),
        )
    return counted(step, "a turn ended", context.judge(step, turn), dialogue.judge(step, turn))
