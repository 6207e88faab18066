"""What must hold before anything starts, and what the user should know by then."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from msgspec import Struct

from loopwarden.driver.agent import PROMPT_VARIABLE
from loopwarden.driver.hooking import Launch, launch_of
from loopwarden.driver.plan import RunPlan
from loopwarden.errors import BadInput, UsageError
from loopwarden.reports.quoting import listed
from loopwarden.settings import Settings
from loopwarden.workspace.globs import spec_of
from loopwarden.workspace.plumbing import commit_of
from loopwarden.workspace.worktrees import repository_at, uncommitted


class CannotStart(BadInput):
    """An entry criterion, the set-up or the baseline check did not hold, so there is no loop."""


class StartingPoint(Struct, frozen=True, kw_only=True):
    repository: Path
    inside: Path
    """The plan's folder, from the top of the repository."""
    base: str
    copies: tuple[str, ...]
    """From the top of the repository."""
    client: str | None
    warnings: tuple[str, ...]


def survey(plan: RunPlan, settings: Settings) -> StartingPoint:
    """Raises on the first part of the plan that is missing or cannot work. It changes and runs nothing."""
    _check_contract(plan)
    _check_patterns(plan)
    _check_agent(plan)
    repository = plan.worktree.repository if plan.worktree else repository_at(plan.folder)
    if not plan.folder.resolve().is_relative_to(repository):
        raise BadInput(f"{plan.folder} is not in {repository}")
    if plan.worktree and not plan.worktree.exists():
        raise BadInput(f"the worktree {plan.worktree.root} is gone")
    if (base := commit_of(plan.worktree.root if plan.worktree else repository, plan.base)) is None:
        raise BadInput(f"{plan.base} names no commit in {repository}; a run starts from one")
    inside = plan.folder.resolve().relative_to(repository)
    copies = tuple(_to_copy(repository, inside, path) for path in plan.copy)
    with tempfile.TemporaryDirectory() as scratch:
        launch = launch_of(plan, Path(scratch))
    _check_budget(plan, launch)
    warnings = [*_left_behind(plan, repository, copies), *_ungated(plan, launch, settings)]
    return StartingPoint(
        repository=repository,
        inside=inside,
        base=base,
        copies=copies,
        client=launch.client,
        warnings=tuple(warnings),
    )


def _check_contract(plan: RunPlan) -> None:
    parts = {
        "goal": plan.goal.strip(),
        "check": plan.check.strip(),
        "maximum": plan.max > 0,
        "agent": plan.agent,
    }
    if missing := [name for name, given in parts.items() if not given]:
        raise UsageError(f"no {' and no '.join(missing)}: no loop")
    if (plan.in_place or plan.worktree) and plan.base != "HEAD":
        raise UsageError("a base needs a new worktree; work in place starts from the files as they are")
    if os.environ.get(PROMPT_VARIABLE):
        raise UsageError("this is the agent of a driven loop, and a loop inside a loop is not allowed")


def _check_patterns(plan: RunPlan) -> None:
    try:
        re.compile(plan.score.pattern if plan.score else "")
    except re.error as error:
        raise UsageError(f"the score's pattern is not a regular expression: {error}") from None
    try:
        spec_of(plan.verification.forbidden)
    except ValueError as error:
        raise UsageError(f"a forbidden path is not a pattern: {error}") from None


def _check_agent(plan: RunPlan) -> None:
    program = plan.agent[0]
    if os.sep not in program:
        found = shutil.which(program, path=plan.environment.get("PATH"))
    else:
        # The set-up may yet install it.
        found = shutil.which(plan.folder / program) or (program if plan.setup or plan.worktree else None)
    if not found:
        raise CannotStart(f"the agent {program!r} was not found, or is not executable")


def _to_copy(repository: Path, inside: Path, path: str) -> str:
    source = Path(os.path.normpath(repository / inside / Path(path).expanduser()))
    if repository not in source.parents or source.relative_to(repository).parts[0] == ".git":
        raise BadInput(f"cannot copy {path}: it is not one of the files in {repository}")
    if not source.exists():
        raise BadInput(f"cannot copy {path}: there is no such file")
    return str(source.relative_to(repository))


def _check_budget(plan: RunPlan, launch: Launch) -> None:
    for name in ("tokens", "cost"):
        if getattr(plan.budget, name, None) is not None and name not in launch.measures:
            cause = f"{launch.client} does not report it" if launch.client else launch.unhooked
            raise UsageError(f"a budget of {name} cannot be measured for this agent: {cause}. Minutes can")


def _left_behind(plan: RunPlan, repository: Path, copies: tuple[str, ...]) -> list[str]:
    if plan.in_place or plan.worktree:
        return []
    left = [path for path in uncommitted(repository) if not any(map(Path(path).is_relative_to, copies))]
    return [f"uncommitted work is left behind, and the agent will not see it: {listed(left)}"] if left else []


def _ungated(plan: RunPlan, launch: Launch, settings: Settings) -> list[str]:
    if launch.client is None:
        return [f"the agent is ungated: {launch.unhooked}, so nothing stops a push, a merge or a deployment"]
    if settings.mode == "observe":
        return ["the agent is ungated: in observe mode, hooks deny nothing"]
    return []
