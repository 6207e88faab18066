"""What a person can do about a loop, as commands that run as they stand."""

import shlex

from loopwarden.model import events
from loopwarden.model.loop import Loop
from loopwarden.model.names import folder_name, run_named_in, short
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.report import NextStep, ReportAttempt
from loopwarden.reports.stretches import Stretch


def effect_on(loop: Loop, notice: Notice, enforcing: bool) -> str | None:
    """What the verdict does meanwhile: whether it can wait for the morning."""
    if notice.kind not in (Kind.STOP, Kind.ESCALATE):
        return None
    if loop.kind in ("schedule", "branch"):
        return "Nothing is blocked. The next passing run lifts this."
    if not enforcing:
        return "Nothing is denied: loopwarden is paused, or only observing."
    if loop.kind == "pull-request":
        return "An agent with hooks is denied pushes to this pull request."
    if not loop.activity.hooked:
        return "No agent's hooks were heard from, so only what heeds loopwarden's exit code has stopped."
    if notice.kind is Kind.ESCALATE:
        return "The agent can do nothing but read until a person lets it go on."
    return "The agent is denied further edits until it rolls back, replans or gets help."


def run_of(stretch: Stretch) -> str | None:
    """The id of the ``loopwarden run`` that drives this stretch."""
    opened = stretch.records[0].event if stretch.records else None
    driven = isinstance(opened, events.Open) and opened.source == "driver"
    return opened.id.rpartition(":")[0] if opened and driven else None


def steps_for(loop: Loop, notice: Notice, stretch: Stretch, attempts: list[ReportAttempt]) -> list[NextStep]:
    name = shlex.quote(run_named_in(loop.name) or short(loop.name))
    if notice.kind in (Kind.RESOLVED, Kind.DONE):
        return []
    steps = [NextStep("Ask another model", f"loopwarden report {name} --prompt")]
    if notice.rule in ("infrastructure", "waiting", "gate", "chatter"):
        steps = []
    unseen = any(each.files and not each.diff for each in attempts)
    if unseen and (folder := folder_name(loop.name)) and folder.branch:
        steps.insert(0, NextStep("See what is not committed", f"git -C {shlex.quote(folder.path)} diff HEAD"))
    if run := run_of(stretch):
        steps += _for_a_run(shlex.quote(run), name, notice, attempts)
    elif notice.kind is not Kind.WARN and loop.kind not in ("schedule", "branch"):
        steps += _ways_on(loop, name, notice, stretch)
    return [
        *steps,
        NextStep("Once it is solved, record how", f'loopwarden solve {name} --solution "WHAT FIXED IT"'),
    ]


def _for_a_run(run: str, name: str, notice: Notice, attempts: list[ReportAttempt]) -> list[NextStep]:
    steps = [NextStep("See what the run changed", f"loopwarden diff {run}")]
    changed = [each for each in attempts if each.files]
    if changed and changed[-1].trend != "better":
        steps.append(NextStep("Go back to the best checkpoint", f"loopwarden restore {run} --best"))
    if notice.rule == "max-iterations":
        steps.append(NextStep("To go on, repeat the run's command with a higher --max and with --override"))
    elif notice.rule == "infrastructure":
        steps.append(NextStep("Lift this, then repeat the run's command", f"loopwarden resume {name}"))
    else:
        steps.append(NextStep("Start a new run with a narrower goal, or with a hint in --prompt"))
        if notice.rule not in ("tamper", "budget"):
            steps.append(NextStep("Or lift this, then repeat the run's command", f"loopwarden resume {name}"))
    return steps


def _ways_on(loop: Loop, name: str, notice: Notice, stretch: Stretch) -> list[NextStep]:
    if notice.rule == "max-iterations":
        more = max(len(stretch.rounds), loop.contract.max if loop.contract else 0) + 2
        return [NextStep("Allow more iterations", f'loopwarden extend {name} --max {more} --reason "WHY"')]
    if notice.rule == "gate":
        return [NextStep("Approve that step, or let the work go on without it", "loopwarden inbox")]
    if notice.kind is Kind.ESCALATE:
        return [NextStep("Let the work go on", f'loopwarden resume {name} --reason "WHAT CHANGED"')]
    steps = [NextStep("Go on with a new approach", f'loopwarden reset {name} --reason "THE NEW APPROACH"')]
    folder, path = folder_name(loop.name), loop.standing.denies if loop.notice in (None, notice.id) else None
    if folder and path:
        file = shlex.quote(f"{folder.path.rstrip('/')}/{path}")
        steps.append(NextStep("Or undo the edits (a copy is kept)", f"loopwarden rollback {file}"))
    return steps
