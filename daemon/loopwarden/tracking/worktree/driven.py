"""Tracks whether a process drives a declared loop, and how it ended. The loop's clocks run only meanwhile."""

from loopwarden.evidence.secrets import MASK
from loopwarden.evidence.text import clip, one_line
from loopwarden.model.driven import DrivenRun
from loopwarden.model.events import Run, Sender
from loopwarden.model.loop import Loop
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored, rejected

_COMMAND_BYTES = 2500
_SUMMARIES = {
    "running": "its run is at work",
    "done": "its run has ended",
    "halted": "its run has ended",
    "interrupted": "its run was interrupted",
    "killed": "its run was killed",
    "failed": "its run ended with an error",
    "closed": "its run is closed",
}


def has_ended(loop: Loop) -> bool:
    return loop.run is not None and loop.run.state != "running"


def is_over(loop: Loop) -> bool:
    """True if the run will never go on. A work list gives its item a new try, in a new loop."""
    is_one_try = loop.contract is not None and loop.contract.work_item
    return loop.run is not None and (
        loop.run.state == "closed" or (is_one_try and loop.run.state == "halted")
    )


def on_run(context: RuleContext, event: Run) -> EventResult:
    loop, earlier = context.loop, context.loop.run
    if event.sender is not Sender.DRIVER:
        return rejected("`run` is for the driver to send")
    if loop.course is None:
        return ignored("the run has not opened its loop")
    if earlier and event.state == "closed" and earlier.state in ("done", "closed"):
        return ignored("the run is over already")
    is_current = earlier is None or (earlier.process, earlier.state) == (event.process, "running")
    if event.state not in ("running", "closed") and not is_current:
        return ignored("that process no longer drives the loop")
    is_for_the_halt = event.state == "halted" and loop.standing.verdict.halts
    # The verdict gives its own reason, which would be out of date here once a person has lifted it.
    reason = "" if is_for_the_halt else one_line(event.reason, 400)
    summary = f"{_SUMMARIES[event.state]}: {reason}".removesuffix(": ")
    run = loop.run = earlier or DrivenRun(state="running", summary=summary, time=context.time)
    if event.state == "running":
        if run.state != "running":  # The wait for a person spends none of the budget of minutes.
            loop.course.opened += max(0.0, context.now - max(run.time.timestamp(), loop.course.opened))
        # A command that was cut, or that had a secret masked, would do something else.
        is_whole = clip(event.command, _COMMAND_BYTES) == event.command and MASK[:-1] not in event.command
        run.command = event.command if is_whole else ""
        run.note = "" if event.has_items else run.note  # A list has taken it over, for its items' prompts.
        run.process, run.card, run.has_items = event.process, event.card, event.has_items
    run.state, run.summary, run.time = event.state, summary, context.time
    run.used = max(run.used, event.used)
    run.occasion = loop.since if is_for_the_halt else context.now
    return counted(summary)
