"""Talk that goes nowhere: proposals rejected one after another, or several plans open at once."""

from loopwarden.model.events import Turn
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext

_NEXT = "Ask what is wanted before proposing more, or start afresh with one plan."


def judge(step: RuleContext) -> Finding | None:
    turn, episode, limits = step.event, step.loop.episode, step.limits
    if not isinstance(turn, Turn):
        return None
    if turn.rejected and not turn.tools and episode.rejected_turns >= limits.rejected_turns:
        summary = f"{episode.rejected_turns} turns in a row were rejected, with no tool call"
    elif step.update.opened_plan and len(episode.plans) >= limits.open_plans:
        summary = f"{len(episode.plans)} plans are open at once"
    else:
        return None
    return Finding(Verdict.WARN, "dialogue", summary, (turn.plan or summary,), _NEXT)
