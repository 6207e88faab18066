"""Makes the worktree ready for work, at a run's start and again when it resumes."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.driver.agent import PROMPT_VARIABLE, Launch, launch_of
from loopwarden.driver.model import Listener, Note, RunPlan
from loopwarden.driver.records import RunRecord
from loopwarden.driver.shell import Shell
from loopwarden.errors import BadInput, BadSettings, UsageError
from loopwarden.evidence.quoting import abridged, listed
from loopwarden.model.names import RULES_FILE
from loopwarden.settings import Settings
from loopwarden.workspace.contents import read_content
from loopwarden.workspace.git import commit_of, gitignore_spec, repository_at, uncommitted
from loopwarden.workspace.repository_rules import copy_for_run, read_rules
from loopwarden.workspace.snapshots import Snapshots, Worktree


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
        gitignore_spec(plan.verification.forbidden)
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


_LINKS = ("*.pth", "*.egg-link", "__editable__*finder.py")


def original_tree_warning(repository: Path, plan: RunPlan, folder: Path) -> str | None:
    """A warning, if something that the check uses in ``folder`` leads back to ``repository``."""
    tie = next(_ties(repository, plan, folder), None)
    if tie is None:
        return None
    return (
        f"the check may test the original tree and not the agent's work: {tie}."
        " Install the project in the worktree with a set-up command, and use that in the check"
    )


def _ties(repository: Path, plan: RunPlan, folder: Path) -> Iterator[str]:
    environment = {**os.environ, **plan.environment}
    inside = re.compile(re.escape(str(repository)) + r"""(?=[/\s'":;]|$)[^\s'":;]*""", re.MULTILINE)

    def leads_back(text: str) -> bool:
        """The worktree, or an environment's own packages, can lie in the repository too."""
        paths = (Path(found[0]) for found in inside.finditer(text))
        return any(not path.is_relative_to(folder) and not _in_an_environment(path) for path in paths)

    if leads_back(plan.check):
        yield f"it names {repository}"
    if "PYTHONPATH=" in plan.check:
        return
    if leads_back(environment.get("PYTHONPATH", "")):
        yield f"PYTHONPATH names {repository}"
    for prefix in dict.fromkeys(_prefixes(plan.check, folder, environment.get("PATH"))):
        for file in (file for name in _LINKS for file in prefix.glob(f"lib/python*/site-packages/{name}")):
            if (content := read_content(file)) and leads_back(content.text or ""):
                yield f"{file} is an editable install of it"


def _prefixes(check: str, folder: Path, path: str | None) -> Iterator[Path]:
    """Where the check's programs are installed, and where their interpreters are."""
    for word in re.findall(r"(?:^|[;&|(]|\bexec\b)\s*(?:\w+=\S*\s+)*([^\s;&|()]+)", check):
        if program := shutil.which(folder / word if os.sep in word else word, path=path):
            yield Path(program).parent.parent
            content = read_content(program)
            if content and (shebang := re.match(r"#!\s*(/\S+)", content.text or "")):
                yield Path(shebang[1]).parent.parent
    # `make test` and the like use whichever Python comes first.
    if not re.search(r"/bin/|\b(?:uv|poetry|pdm|hatch|tox|nox)\b", check) and (
        python := shutil.which("python3", path=path)
    ):
        yield Path(python).parent.parent


def _in_an_environment(path: Path) -> bool:
    return any((parent / "pyvenv.cfg").exists() for parent in (path, *path.parents))


HINT = "A new worktree holds only what is committed: supply the rest with --setup CMD and --copy PATH."


async def prepare(
    plan: RunPlan, found: StartingPoint, record: RunRecord, shell: Shell, listen: Listener, state_dir: Path
) -> Snapshots:
    """Sets the record's base: a snapshot of any uncommitted work that the run starts from."""
    worktree = record.worktree
    _keep_rules(plan, record, state_dir, listen)
    if plan.worktree is None:
        worktree.create(record.base)
    snapshots = Snapshots(worktree, record.id)
    snapshots.leave_out(found.copies)
    if plan.worktree or plan.in_place:
        record.base = record.head = snapshots.take(record.base, "Keep the work from before the run")
    snapshots.keep("0", record.base)
    if plan.worktree is None:
        await supply(plan, () if plan.in_place else found.copies, worktree, shell, listen)
        snapshots.leave_out_products()
    return snapshots


def _keep_rules(plan: RunPlan, record: RunRecord, state_dir: Path, listen: Listener) -> None:
    """An item of a work list takes the list's copy: an earlier item's agent may have changed the file."""
    host = plan.worktree
    source = copy_for_run(state_dir, host.home.name) if host else record.worktree.repository / RULES_FILE
    try:
        if read_rules(source):
            shutil.copyfile(source, copy_for_run(state_dir, record.id))
    except BadSettings as error:
        record.notes.append(f"{error}; this run leaves the file out")
        listen(Note(record.notes[-1], warning=True))


async def supply(
    plan: RunPlan, copies: Sequence[str], worktree: Worktree, shell: Shell, listen: Listener
) -> None:
    """Adds what is not committed: the copies, and then whatever the set-up makes."""
    for path in copies:
        worktree.copy_in(path)
    shell.folder.mkdir(parents=True, exist_ok=True)
    for command in plan.setup:
        listen(Note(f"setting up: {command}"))
        await run_required("the set-up", [command], shell, plan.agent_timeout)


async def run_required(what: str, commands: Sequence[str], shell: Shell, timeout: float) -> None:
    for command in commands:
        ran = await shell.run(command, timeout)
        if ran.exit_code or ran.cut_short:
            raise CannotStart(f"{what} `{command}` {ran.ending}\n{abridged(ran.output, 2000)}".rstrip())
