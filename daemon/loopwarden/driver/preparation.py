"""Gets a run ready to start: checks that its plan can work, and sets up its worktree."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from loopwarden.driver.active_run import ActiveRun, CannotStart
from loopwarden.driver.agent import PROMPT_VARIABLE, Launch, launch_of
from loopwarden.driver.model import RunPlan, StartingPoint
from loopwarden.errors import BadInput, BadSettings, UsageError
from loopwarden.evidence.quoting import listed
from loopwarden.model.events import Budget
from loopwarden.model.names import RULES_FILE
from loopwarden.settings import Settings
from loopwarden.workspace.contents import read_content
from loopwarden.workspace.git import commit_of, gitignore_spec, repository_at, uncommitted
from loopwarden.workspace.repository_rules import copy_for_run, read_rules
from loopwarden.workspace.snapshots import Snapshots

WORKTREE_HINT = (
    "A new worktree holds only what is committed: supply the rest with --setup CMD and --copy PATH."
)
_EDITABLE_INSTALL_FILES = ("*.pth", "*.egg-link", "__editable__*finder.py")


def preflight(plan: RunPlan, settings: Settings) -> StartingPoint:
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
    copies = tuple(_path_to_copy(repository, inside, path) for path in plan.copy)
    with tempfile.TemporaryDirectory() as scratch:
        launch = launch_of(plan, Path(scratch))
    _check_budget(plan, launch, settings)
    warnings = (*_uncommitted_warnings(plan, repository, copies), *_ungated_warnings(launch, settings))
    return StartingPoint(
        repository=repository,
        inside=inside,
        base=base,
        copies=copies,
        client=launch.client,
        warnings=warnings,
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
        gitignore_spec(plan.verification.forbidden)
    except ValueError as error:
        raise UsageError(f"a forbidden path is not a pattern: {error}") from None


def _check_agent(plan: RunPlan) -> None:
    program = plan.agent[0]
    if os.sep not in program:
        found = shutil.which(program, path=plan.environment.get("PATH"))
    else:
        # The set-up may still install the program.
        found = shutil.which(plan.folder / program) or (program if plan.setup or plan.worktree else None)
    if not found:
        raise CannotStart(f"the agent {program!r} was not found, or is not executable")


def _path_to_copy(repository: Path, inside: Path, path: str) -> str:
    source = Path(os.path.normpath(repository / inside / Path(path).expanduser()))
    if repository not in source.parents or source.relative_to(repository).parts[0] == ".git":
        raise BadInput(f"cannot copy {path}: it is not one of the files in {repository}")
    if not source.exists():
        raise BadInput(f"cannot copy {path}: there is no such file")
    return str(source.relative_to(repository))


def _check_budget(plan: RunPlan, launch: Launch, settings: Settings) -> None:
    """Any agent may report its own cost, so for an unknown one only its first iteration can tell."""
    budget = plan.budget or Budget()
    if budget.tokens is not None and "tokens" not in launch.measures:
        cause = f"{launch.client} does not report it" if launch.client else launch.no_hooks_reason
        raise UsageError(
            f"a budget of tokens cannot be measured for this agent: {cause}. Minutes can. "
            f"If it reports its own tokens, cap them with `max_tokens` under [rules] in {RULES_FILE}"
        )
    can_be_priced = "tokens" in launch.measures and settings.prices
    if budget.cost is not None and launch.client and not ("cost" in launch.measures or can_be_priced):
        raise UsageError(
            f"a budget of cost cannot be measured for this agent: {launch.client} does not report it. "
            "Set its model's price under [prices], or give a budget of minutes"
        )


def _uncommitted_warnings(plan: RunPlan, repository: Path, copies: tuple[str, ...]) -> list[str]:
    if plan.in_place or plan.worktree:
        return []
    left = [path for path in uncommitted(repository) if not any(map(Path(path).is_relative_to, copies))]
    return [f"uncommitted work is left behind, and the agent will not see it: {listed(left)}"] if left else []


def _ungated_warnings(launch: Launch, settings: Settings) -> list[str]:
    if launch.client is None:
        reason = launch.no_hooks_reason
        return [f"the agent is ungated: {reason}, so nothing stops a push, a merge or a deployment"]
    if settings.mode == "observe":
        return ["the agent is ungated: in observe mode, hooks deny nothing"]
    return []


async def prepare(run: ActiveRun) -> Snapshots:
    """Creates and sets up the worktree. In an existing one, uncommitted work becomes the run's base."""
    plan, record, worktree = run.plan, run.record, run.record.worktree
    _copy_rules(run)
    if plan.worktree is None:
        worktree.create(record.base)
    snapshots = Snapshots(worktree, record.id)
    snapshots.leave_out(run.start.copies)
    if plan.worktree or plan.in_place:
        record.base = record.head = snapshots.take(record.base, "Keep the work from before the run")
    snapshots.keep("0", record.base)
    if plan.worktree is None:
        await run.set_up()
        snapshots.leave_out_products()
    return snapshots


def _copy_rules(run: ActiveRun) -> None:
    """A work list's item takes the list's copy, since an earlier item's agent may have changed the file."""
    host, record, state_dir = run.plan.worktree, run.record, run.settings.state_dir
    source = copy_for_run(state_dir, host.home.name) if host else record.worktree.repository / RULES_FILE
    try:
        if read_rules(source):
            shutil.copyfile(source, copy_for_run(state_dir, record.id))
    except BadSettings as error:
        run.warn(f"{error}; this run leaves the file out")


def original_tree_warning(repository: Path, plan: RunPlan, folder: Path) -> str | None:
    """Warns if the check, run in ``folder``, would test the user's own tree and miss the agent's changes."""
    if (link := next(_links_to_original(repository, plan, folder), None)) is None:
        return None
    return (
        f"the check may test the original tree and not the agent's work: {link}."
        " Install the project in the worktree with a set-up command, and use that in the check"
    )


def _links_to_original(repository: Path, plan: RunPlan, folder: Path) -> Iterator[str]:
    environment = {**os.environ, **plan.environment}
    inside = re.compile(re.escape(str(repository)) + r"""(?=[/\s'":;]|$)[^\s'":;]*""", re.MULTILINE)

    def names_original(text: str) -> bool:
        """Ignores the worktree and virtual environments, which can also lie inside the repository."""
        paths = (Path(found[0]) for found in inside.finditer(text))
        return any(not path.is_relative_to(folder) and not _in_a_virtualenv(path) for path in paths)

    if names_original(plan.check):
        yield f"it names {repository}"
    if "PYTHONPATH=" in plan.check:
        return
    if names_original(environment.get("PYTHONPATH", "")):
        yield f"PYTHONPATH names {repository}"
    for prefix in dict.fromkeys(_install_prefixes(plan.check, folder, environment.get("PATH"))):
        patterns = (f"lib/python*/site-packages/{name}" for name in _EDITABLE_INSTALL_FILES)
        for file in chain.from_iterable(map(prefix.glob, patterns)):
            if (content := read_content(file)) and names_original(content.text or ""):
                yield f"{file} is an editable install of it"


def _install_prefixes(check: str, folder: Path, path: str | None) -> Iterator[Path]:
    """Yields the installation prefixes of the check's programs and of their interpreters."""
    for word in re.findall(r"(?:^|[;&|(]|\bexec\b)\s*(?:\w+=\S*\s+)*([^\s;&|()]+)", check):
        if program := shutil.which(folder / word if os.sep in word else word, path=path):
            yield Path(program).parent.parent
            content = read_content(program)
            if content and (shebang := re.match(r"#!\s*(/\S+)", content.text or "")):
                yield Path(shebang[1]).parent.parent
    # `make test` and the like use whichever Python comes first.
    names_its_python = re.search(r"/bin/|\b(?:uv|poetry|pdm|hatch|tox|nox)\b", check)
    if not names_its_python and (python := shutil.which("python3", path=path)):
        yield Path(python).parent.parent


def _in_a_virtualenv(path: Path) -> bool:
    return any((parent / "pyvenv.cfg").exists() for parent in (path, *path.parents))
