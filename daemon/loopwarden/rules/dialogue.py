"""Talk that goes nowhere: proposals rejected one after another, or several plans open at once."""

from loopwarden.evidence.text import mark
from loopwarden.model.bounded import remember
from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.step import Step

_NEXT = "Ask what is wanted before proposing more, or start afresh with one plan."


def judge(step: Step, turn: Turn) -> Finding | None:
    episode, limits = step.loop.episode, step.limits
    if turn.rejected and not turn.tools:
        episode.rejected_turns += 1
        if episode.rejected_turns >= limits.rejected_turns:
            summary = f"{episode.rejected_turns} turns in a row were rejected, with no tool call"
            return Finding(Verdict.WARN, "dialogue", summary, (turn.plan or summary,), _NEXT)
    elif turn.tools is not None:  # without it, a turn only reports what was spent
        episode.rejected_turns = 0
    if not turn.plan or turn.rejected or mark(turn.plan) in episode.plans:
        return None
    remember(episode.plans, [mark(turn.plan)], 16)
    if len(episode.plans) < limits.open_plans:
        return None
    return Finding(
        Verdict.WARN, "dialogue", f"{len(episode.plans)} plans are open at once", (turn.plan,), _NEXT
    )
