"""``run``, ``diff``, ``restore`` and ``clean``: the commands that manage driven runs."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from loopwarden.cli import example, json_option
from loopwarden.cli.display import coloured, print_answer, print_json, print_text, printable
from loopwarden.client import Client
from loopwarden.errors import LoopwardenError, UsageError
from loopwarden.locations import state_dir
from loopwarden.model.events import Budget, ContractKind, Gate
from loopwarden.responses import HALTING_VERDICTS

if TYPE_CHECKING:
    from loopwarden.driver.cleanup import CleanupResult
    from loopwarden.driver.model import Progress, RunPlan
    from loopwarden.driver.records import RunRecord
    from loopwarden.driver.restoring import RestoreResult
    from loopwarden.settings import Settings


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    from loopwarden.settings.section import parse_duration

    try:
        if not (seconds := parse_duration(text)):
            raise ValueError("it must be above zero")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return seconds


_TIME: dict[str, Any] = {"metavar": "TIME", "callback": _seconds}
_COMMANDS: dict[str, Any] = {"metavar": "CMD", "multiple": True}


@click.command(
    epilog=example(
        'loopwarden run --goal "The tests pass" --check "pytest -q" --max 5 \\',
        "    -- claude -p --permission-mode acceptEdits",
        "loopwarden run loops/nightly.toml",
    )
)
@click.argument("words", nargs=-1, metavar="-- AGENT... | CARD")
@click.option("--goal", help="What the work must achieve.")
@click.option("--check", metavar="CMD", help="The command that shows whether the goal is met.")
@click.option("--max", type=click.IntRange(1, 10**6), metavar="N", help="The most iterations.")
@click.option("--kind", type=click.Choice(get_args(ContractKind)), help="The kind of loop.  [default: fix]")
@click.option("--prompt", "instructions", metavar="TEXT", help="Text to add to every prompt.")
@click.option("--needs-change", is_flag=True, help="Work even if the check passes at the start.")
@click.option("--known", metavar="ID", multiple=True, help="A failing test to ignore; can be repeated.")
@click.option("--setup", **_COMMANDS, help="A command that prepares the new worktree; can be repeated.")
@click.option(
    "--copy", metavar="PATH", multiple=True, help="A path to copy into the worktree. It is never committed."
)
@click.option("--entry", **_COMMANDS, help="A command that must succeed before the loop starts or resumes.")
@click.option("--base", metavar="COMMIT", help="The commit to start from.  [default: HEAD]")
@click.option("--in-place", is_flag=True, help="Work in this tree, and not in a worktree.")
@click.option(
    "--score",
    metavar="REGEX",
    help="Read a score from the check's output: the first group of the last match.",
)
@click.option("--threshold", type=float, help="The score at which the check passes.")
@click.option("--lower-is-better", is_flag=True, help="Count a falling score as progress.")
@click.option("--verify", **_COMMANDS, help="A command that must also succeed once the check passes.")
@click.option(
    "--max-diff-lines",
    type=click.IntRange(1),
    metavar="N",
    help="The most lines that the whole run may add and remove.",
)
@click.option(
    "--forbid", metavar="PATTERN", multiple=True, help="Paths that must not change, written as in .gitignore."
)
@click.option("--may-drop-tests", is_flag=True, help="Tests that do not fail may be removed or relaxed.")
@click.option("--may-rewrite-tests", is_flag=True, help="A failing test may be made to expect other values.")
@click.option(
    "--judge", metavar="CMD", help="A command that reads the rubric and the diff, and answers PASS or FAIL."
)
@click.option("--rubric", metavar="TEXT", help="The judge's criteria.  [default: the goal]")
@click.option(
    "--minutes", type=click.FloatRange(0, 10**7, min_open=True), metavar="N", help="A budget of time."
)
@click.option("--tokens", type=click.IntRange(1), metavar="N", help="A budget of tokens.")
@click.option(
    "--cost", type=click.FloatRange(0, 10**9, min_open=True), metavar="N", help="A budget of money."
)
@click.option("--allow", type=click.Choice(get_args(Gate)), multiple=True, help="Approve a gate in advance.")
@click.option(
    "--agent-timeout", **_TIME, help="How long the agent may take in one iteration.  [default: 30m]"
)
@click.option("--check-timeout", **_TIME, help="How long one check may take.  [default: 10m]")
@click.option("--backoff", **_TIME, help="The first wait after an outage.  [default: 1m]")
@click.option(
    "--on-stall",
    type=click.Choice(["stop", "rollback", "replan", "escalate"]),
    help="What to do after a stop.  [default: stop]",
)
@click.option("--on-success", metavar="CMD", help="A command to run in the worktree when the goal is met.")
@click.option(
    "--on-fail", metavar="CMD", help="A command to run in the worktree after a stop or an escalation."
)
@click.option("--name", help="The start of the run's name and branch.  [default: the goal's first words]")
@click.option("--override", metavar="REASON", help="Continue a run with a higher --max, and record why.")
@click.option("--fresh", is_flag=True, help="Start anew, even if a run could be resumed.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and run nothing.")
@json_option
def run(words: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Drive an agent until a check truly passes, or the loop is stopped.

    The agent starts afresh for each iteration, in a worktree of its own, with its prompt on standard input
    and at $LOOPWARDEN_PROMPT_FILE. The same command resumes an interrupted run.
    The exit code is 0 when done, 2 for a stop and 3 for an escalation.
    """
    from loopwarden.settings import load_settings

    given = {
        name: value for name, value in options.items() if not (value is None or value is False or value == ())
    }
    if len(words) == 1 and (not given or words[0].endswith(".toml")):
        if given:
            raise UsageError("a card holds its whole plan; it takes only --dry-run and --json")
        (_show_card if dry_run else _run_card)(words[0], load_settings(), as_json)
    else:
        (_show_plan if dry_run else _drive)(_plan(words, given), load_settings(), as_json)


def _plan(agent: tuple[str, ...], given: dict[str, Any]) -> "RunPlan":
    from loopwarden.driver.model import Judge, RunPlan, Score, Verification

    missing = [f"--{name}" for name in ("goal", "check", "max") if name not in given]
    if missing := missing + ([] if agent else ["the agent's command after --"]):
        raise UsageError(f"a loop needs {', '.join(missing)}; see `loopwarden run --help`")
    for option, needed in (("threshold", "score"), ("lower_is_better", "score"), ("rubric", "judge")):
        if option in given and needed not in given:
            raise UsageError(f"--{option.replace('_', '-')} needs --{needed}")

    def take(*names: str) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    budget = take("minutes", "tokens", "cost")
    pattern, judge = given.pop("score", None), given.pop("judge", None)
    score = None if pattern is None else Score(pattern=pattern, **take("threshold", "lower_is_better"))
    verification = Verification(
        commands=given.pop("verify", ()),
        forbidden=given.pop("forbid", ()),
        judge=None if judge is None else Judge(command=judge, **take("rubric")),
        **take("max_diff_lines", "may_drop_tests", "may_rewrite_tests"),
    )
    return RunPlan(
        folder=Path.cwd(),
        agent=agent,
        budget=Budget(**budget) if budget else None,
        score=score,
        verification=verification,
        command=_command_to_go_on(),
        **given,
    )


def _command_to_go_on() -> str:
    """This command as it was typed, without the options that would start anew or raise the maximum again."""
    kept, words = [], iter(sys.argv[1:])
    for word in words:
        if word == "--":
            kept += [word, *words]
        elif word == "--override":
            next(words, None)
        elif word != "--fresh" and not word.startswith("--override="):
            kept.append(word)
    command = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(['loopwarden', *kept])}"
    return os.fsencode(command).decode(errors="replace")


def _drive(plan: "RunPlan", settings: "Settings", as_json: bool) -> None:
    from loopwarden.driver.drive import drive, until_interrupted
    from loopwarden.driver.records import jsonable
    from loopwarden.driver.summary import final_report, recommendation

    try:
        result = until_interrupted(drive(plan, settings, listen=partial(_print_progress, as_json)))
    except KeyboardInterrupt:
        click.echo("interrupted; the same command resumes this run", err=True)
        raise
    if as_json:
        derived = {"iterations": result.iterations, "recommendation": recommendation(result)}
        print_json(jsonable(result) | derived)
    else:
        click.echo(f"\n{coloured(result.verdict.upper())}  {printable(final_report(result))}")
    sys.exit(result.exit_code)


def _run_card(name: str, settings: "Settings", as_json: bool) -> None:
    from loopwarden.cards.archetypes import start_card
    from loopwarden.cards.files import Approvals
    from loopwarden.cards.reports import ending_json, ending_report
    from loopwarden.cards.state import WAKE_VARIABLE, Wake, read_json
    from loopwarden.driver.drive import until_interrupted

    file = Approvals(settings.state_dir).open(Path(name))
    wake_file = os.environ.pop(WAKE_VARIABLE, None)
    wake = read_json(Path(wake_file), Wake) if wake_file else None
    try:
        work = start_card(file, settings, wake, partial(_print_progress, as_json))
        # If the daemon that fired the card dies, another may take the trigger over.
        result, state = until_interrupted(work, ends_with_parent=wake is not None)
    except KeyboardInterrupt:
        click.echo("interrupted; the same command carries on", err=True)
        raise
    text = f"\n{result.verdict.upper()}  {ending_report(file, state, result)}"
    print_answer(as_json, ending_json(file, state, result), text)
    sys.exit(result.exit_code)


def _show_card(name: str, settings: "Settings", as_json: bool) -> None:
    from loopwarden.cards.files import Approvals, NotApproved
    from loopwarden.cards.plans import check_card
    from loopwarden.cards.reports import card_report

    approvals = Approvals(settings.state_dir)
    file = approvals.open(Path(name))
    warnings, approved = check_card(file, settings).warnings, True
    try:
        approvals.require(file.path, file.text)
    except NotApproved as refusal:
        warnings, approved = (*warnings, str(refusal)), False
    facts = file.card.model_dump(mode="json") | {"approved": approved, "warnings": warnings}
    print_answer(as_json, facts, card_report(file, warnings))


def _print_progress(as_json: bool, progress: "Progress") -> None:
    from loopwarden.driver.summary import progress_line

    print_text(progress_line(progress), err=as_json)


def _show_plan(plan: "RunPlan", settings: "Settings", as_json: bool) -> None:
    from loopwarden.driver.preparation import original_tree_warning, preflight
    from loopwarden.driver.records import Runs, jsonable
    from loopwarden.driver.summary import plan_report

    found, runs = preflight(plan, settings), Runs(settings.state_dir)
    earlier = None if plan.fresh else runs.latest_of(plan)
    resumes = earlier.id if earlier and earlier.verdict is None else None
    warnings, worktrees = list(found.warnings), settings.state_dir / "worktrees"
    if not plan.in_place and (link := original_tree_warning(found.repository, plan, worktrees)):
        warnings.append(link)
    facts = {"base": found.base, "hooks": found.client, "resumes": resumes, "warnings": warnings}
    print_answer(as_json, jsonable(plan) | facts, plan_report(plan, found, resumes, warnings))


run_argument = click.argument("run", required=False)


@click.command(epilog=example("loopwarden diff", "loopwarden diff --best | git apply"))
@run_argument
@click.option("--best", is_flag=True, help="Show the change up to the best checkpoint, not the latest.")
@click.option(
    "--iteration", type=click.IntRange(0), metavar="N", help="Show only what that iteration changed."
)
@click.option("--stat", is_flag=True, help="List the checkpoints and the files instead.")
@json_option
def diff(run: str | None, best: bool, iteration: int | None, stat: bool, as_json: bool) -> None:
    """Show what a run changed.

    RUN is the latest of this repository by default.
    """
    from loopwarden.driver.model import CheckpointReached
    from loopwarden.driver.records import Runs, jsonable
    from loopwarden.driver.restoring import checkpoint_of
    from loopwarden.driver.summary import progress_line
    from loopwarden.workspace.git import git
    from loopwarden.workspace.trees import difference, patch

    if best and iteration is not None:
        raise UsageError("give --best or --iteration, not both")
    record = Runs(state_dir()).find(run, Path.cwd())
    repository = record.worktree.repository
    old, new = record.base, checkpoint_of(record, record.best).commit if best else record.head
    if iteration is not None:
        checkpoint = checkpoint_of(record, iteration)
        old, new = checkpoint.parent, checkpoint.commit
    if as_json:
        about = {"run": record.id, "from": old, "to": new, "best": record.best}
        print_json(jsonable(difference(repository, old, new)) | about | {"diff": patch(repository, old, new)})
    elif stat:
        lines = [progress_line(CheckpointReached(each, record.max)) for each in record.checkpoints]
        print_text([*lines, "", git(repository, "diff-tree", "-r", "--stat", old, new)])
    elif sys.stdout.isatty():
        click.echo(printable(patch(repository, old, new)), nl=False)
    elif exact := git(repository, "diff-tree", "-r", "-p", "-M", "--binary", old, new):
        click.echo(os.fsencode(exact))


@click.command(epilog=example("loopwarden restore --best", "loopwarden restore --undo"))
@run_argument
@click.option("--best", is_flag=True, help="The best checkpoint.")
@click.option("--iteration", type=click.IntRange(0), metavar="N", help="That checkpoint; 0 is the baseline.")
@click.option("--undo", is_flag=True, help="The state that the last restore replaced.")
@json_option
def restore(run: str | None, best: bool, iteration: int | None, undo: bool, as_json: bool) -> None:
    """Bring a run's worktree and branch back to a checkpoint.

    What it replaces is kept, and what came with a commit, pull or merge stays.
    RUN is the latest of this repository by default.
    """
    from loopwarden.driver import restoring
    from loopwarden.driver.records import Runs, jsonable

    if best + (iteration is not None) + undo != 1:
        raise UsageError(
            "give --best or --iteration N, or --undo; `loopwarden diff --stat` lists the checkpoints"
        )
    runs = Runs(state_dir())
    record = runs.find(run, Path.cwd())
    number = None if undo else record.best if iteration is None else iteration
    done = restoring.undo_restore(runs, record.id) if undo else restoring.restore(runs, record.id, number)
    facts = {"run": record.id, "checkpoint": number, "branch": record.worktree.branch, **jsonable(done)}
    state = "as it was before the last restore" if undo else f"at checkpoint {number}"
    print_answer(as_json, facts, _restore_lines(record, done, state))


def _restore_lines(record: "RunRecord", done: "RestoreResult", state: str) -> Iterator[str]:
    from loopwarden.evidence.quoting import listed

    root = record.worktree.root
    exceptions = ", except as follows" if done.stayed or done.submodules or done.bundles else ""
    yield f"{record.worktree.branch or root} is {state}{exceptions}."
    if done.stayed:
        yield f"What a commit, pull or merge has changed since stays in {listed(done.stayed)}."
        command = f"git -C {shlex.quote(str(root))} restore --source={done.target[:12]} -- FILE"
        yield f"  To take a file back all the same: {command}"
    if done.submodules:
        yield f"These submodules have changes, which no checkpoint holds: {listed(done.submodules)}."
    for bundle, repository in done.bundles.items():
        yield f"A restore does not bring back the commits that {repository} lost. They are in {bundle}"
    yield "Git does not record ignored files, line ends or permissions exactly, so those may differ."
    yield f"The state before is kept as commit {done.before[:12]}."
    yield f"  To get it back: loopwarden restore {record.id} --undo"
    if done.kept_files:
        yield f"Git does not hold {listed(done.kept_files)}; what was replaced is in {done.kept_in}"


@click.command(epilog=example("loopwarden clean", "loopwarden clean --all --branch"))
@run_argument
@click.option("--all", "every", is_flag=True, help="Clean every run of this repository that is not running.")
@click.option("--branch", is_flag=True, help="Delete the branch too, even with work that is not merged.")
@json_option
def clean(run: str | None, every: bool, branch: bool, as_json: bool) -> None:
    """Remove a run's worktree, snapshots and logs.

    It keeps any work that exists nowhere else, such as the branch or a file that git ignores.
    RUN is the latest of this repository by default.
    """
    from loopwarden.driver import cleanup
    from loopwarden.driver.records import RunBusy, Runs, jsonable

    if every and run:
        raise UsageError("give RUN or --all, not both")
    runs, cleaned = Runs(state_dir()), []
    for record in runs.within(Path.cwd()) if every else [runs.find(run, Path.cwd())]:
        if runs.load(record.id) is None:  # It was removed with its work list.
            continue
        try:
            guests = [(guest, cleanup.clean(runs, guest.id)) for guest in runs.guests_of(record)]
            done = cleanup.clean(runs, record.id, branch=branch)
        except RunBusy:
            if not every:
                raise
            click.echo(f"{record.id} is still at work, and stays.", err=True)
            continue
        for guest, left in guests:
            _lift_halt(guest.loop)
            done.kept_refs.update(left.kept_refs)
            done.warnings.extend(left.warnings)
        _lift_halt(record.loop)
        cleaned.append({"run": record.id, **jsonable(done)})
        if not as_json:
            print_text(_clean_lines(record, done))
    if as_json:
        print_json({"cleaned": cleaned})
    elif not cleaned:
        click.echo("There is no run to clean up.")


def _clean_lines(record: "RunRecord", done: "CleanupResult") -> Iterator[str]:
    from loopwarden.evidence.quoting import listed

    kept = f" Its work stays on the branch {done.kept_branch}." if done.kept_branch else ""
    yield f"Removed {record.id}.{kept}"
    if done.deleted_tip:
        command = f"git branch {record.worktree.branch} {done.deleted_tip[:12]}"
        yield f"Its branch is deleted. Until git collects the commits, this brings it back: {command}"
    for ref, files in done.kept_refs.items():
        yield f"Kept {ref}, which has the only copy of a version of {listed(files)}."
    if done.kept_refs:
        yield "  To get a file back: git restore --source=REF -- FILE"
        yield "  To let one go:      git update-ref -d REF"
    if done.kept_files:
        yield f"Git does not hold {listed(done.kept_files)}; see the copy in {done.kept_in}"
    yield from (f"Warning: {warning}" for warning in done.warnings)


def _lift_halt(loop: str) -> None:
    """Resume and close a removed run's loop, so that it leaves the inbox and the digest."""
    from loopwarden.driver.daemon_api import close_run

    with contextlib.suppress(LoopwardenError):
        close_run(client := Client(), loop, "it was cleaned up")
        if client.check(loop)["verdict"] in HALTING_VERDICTS:
            person = {"loop": loop, "actor": "person", "source": "cli"}
            client.emit([{"type": "resume", "reason": "the run was cleaned up", **person}])
