"""``run``: drives a declared loop to its end."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from loopwarden.cli.display import coloured
from loopwarden.cli.options import example, json_option, print_json, printable
from loopwarden.errors import UsageError
from loopwarden.model.events import Budget, ContractKind, Gate

if TYPE_CHECKING:
    from loopwarden.driver.model import Progress, RunPlan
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
_FLAG: dict[str, Any] = {"is_flag": True}


@click.command(
    epilog=example(
        'loopwarden run --goal "The tests pass" --check "pytest -q" --max 5 \\',
        "    -- claude -p --permission-mode acceptEdits",
        "loopwarden run loops/nightly.toml",
    )
)
@click.argument("words", nargs=-1, metavar="-- AGENT... | CARD")
@click.option("--goal", help="What done looks like.")
@click.option("--check", metavar="CMD", help="The command that tells.")
@click.option("--max", type=click.IntRange(1, 10**6), metavar="N", help="The most iterations.")
@click.option("--kind", type=click.Choice(get_args(ContractKind)), help="The kind of loop.  [default: fix]")
@click.option("--prompt", "instructions", metavar="TEXT", help="Added to every prompt.")
@click.option("--needs-change", **_FLAG, help="Work even if the check passes at the start.")
@click.option("--known", metavar="ID", multiple=True, help="A failing test that is not the task.")
@click.option("--setup", **_COMMANDS, help="Run in the new worktree, to install dependencies.")
@click.option("--copy", metavar="PATH", multiple=True, help="Copy into the worktree; never committed.")
@click.option("--entry", **_COMMANDS, help="Must succeed before the loop starts or resumes.")
@click.option("--base", metavar="COMMIT", help="What to start from.  [default: HEAD]")
@click.option("--in-place", **_FLAG, help="Work in this tree, and not in a worktree.")
@click.option("--score", metavar="REGEX", help="Reads a score from the check's output.")
@click.option("--threshold", type=float, help="The score at which the check passes.")
@click.option("--lower-is-better", **_FLAG, help="The score should fall.")
@click.option("--verify", **_COMMANDS, help="Must also succeed once the check passes.")
@click.option("--max-diff-lines", type=click.IntRange(1), metavar="N", help="For the whole run's change.")
@click.option("--forbid", metavar="PATTERN", multiple=True, help="Paths that must not change.")
@click.option("--may-drop-tests", **_FLAG, help="Tests that do not fail may be removed or relaxed.")
@click.option("--may-rewrite-tests", **_FLAG, help="A failing test may be made to expect other values.")
@click.option("--judge", metavar="CMD", help="Reads the rubric and the diff; answers PASS or FAIL.")
@click.option("--rubric", metavar="TEXT", help="What the judge goes by.  [default: the goal]")
@click.option(
    "--minutes", type=click.FloatRange(0, 10**7, min_open=True), metavar="N", help="A budget of time."
)
@click.option("--tokens", type=click.IntRange(1), metavar="N", help="A budget of tokens.")
@click.option(
    "--cost", type=click.FloatRange(0, 10**9, min_open=True), metavar="N", help="A budget of money."
)
@click.option("--allow", type=click.Choice(get_args(Gate)), multiple=True, help="Approve a gate in advance.")
@click.option("--agent-timeout", **_TIME, help="For each agent.  [default: 30m]")
@click.option("--check-timeout", **_TIME, help="For each check.  [default: 10m]")
@click.option("--backoff", **_TIME, help="The first wait after an outage.  [default: 1m]")
@click.option(
    "--on-stall", type=click.Choice(["stop", "rollback", "replan", "escalate"]), help="[default: stop]"
)
@click.option("--on-success", metavar="CMD", help="Run in the worktree when the goal is met.")
@click.option("--on-fail", metavar="CMD", help="Run in the worktree after a stop or an escalation.")
@click.option("--name", help="For the branch.  [default: the goal's first words]")
@click.option("--override", metavar="REASON", help="Go on with a higher --max; it goes on record.")
@click.option("--fresh", **_FLAG, help="Start anew, even if a run could be resumed.")
@click.option("--dry-run", **_FLAG, help="Show the plan, and run nothing.")
@json_option
def run(words: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Drive an agent until a check truly passes, or the loop is stopped.

    The agent starts afresh for each iteration, in a worktree of its own, with its prompt on standard input
    and at $LOOPWARDEN_PROMPT_FILE. The same command resumes an interrupted run.
    The exit code is 0 when done, 2 for a stop and 3 for an escalation.
    """
    given = {
        name: value for name, value in options.items() if not (value is None or value is False or value == ())
    }
    if len(words) == 1 and (not given or words[0].endswith(".toml")):
        if given:
            raise UsageError("a card holds its whole plan; it takes only --dry-run and --json")
        from loopwarden.cards.running import run_card

        sys.exit(run_card(Path(words[0]), dry_run=dry_run, as_json=as_json, show=printable))
    plan = _plan(words, given)
    from loopwarden.settings import load_settings

    (_show if dry_run else _drive)(plan, load_settings(), as_json)


def _plan(agent: tuple[str, ...], given: dict[str, Any]) -> "RunPlan":
    from loopwarden.driver.model import Judge, RunPlan, Score, Verification

    missing = [f"--{name}" for name in ("goal", "check", "max") if name not in given]
    if missing := missing + ([] if agent else ["the agent's command after --"]):
        raise UsageError(f"a loop needs {', '.join(missing)}; see `loopwarden run --help`")
    for option, needed in (("threshold", "score"), ("lower_is_better", "score"), ("rubric", "judge")):
        if option in given and needed not in given:
            raise UsageError(f"--{option.replace('_', '-')} needs --{needed}")

    def taken(*names: str) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    budget = taken("minutes", "tokens", "cost")
    pattern, judge = given.pop("score", None), given.pop("judge", None)
    score = None if pattern is None else Score(pattern=pattern, **taken("threshold", "lower_is_better"))
    verification = Verification(
        commands=given.pop("verify", ()),
        forbidden=given.pop("forbid", ()),
        judge=None if judge is None else Judge(command=judge, **taken("rubric")),
        **taken("max_diff_lines", "may_drop_tests", "may_rewrite_tests"),
    )
    return RunPlan(
        folder=Path.cwd(),
        agent=agent,
        budget=Budget(**budget) if budget else None,
        score=score,
        verification=verification,
        **given,
    )


def _drive(plan: "RunPlan", settings: "Settings", as_json: bool) -> None:
    from loopwarden.driver.drive import drive, until_interrupted
    from loopwarden.driver.records import jsonable
    from loopwarden.driver.summary import final_report, progress_line, recommendation

    def listen(progress: "Progress") -> None:
        click.echo(printable(progress_line(progress)), err=as_json)

    try:
        result = until_interrupted(drive(plan, settings, listen=listen))
    except KeyboardInterrupt:
        click.echo("interrupted; the same command resumes this run", err=True)
        raise
    if as_json:
        print_json(
            jsonable(result) | {"iterations": result.iterations, "recommendation": recommendation(result)}
        )
    else:
        click.echo(f"\n{coloured(result.verdict.upper())}  {printable(final_report(result))}")
    sys.exit(result.exit_code)


def _show(plan: "RunPlan", settings: "Settings", as_json: bool) -> None:
    from loopwarden.driver.preparation import original_tree_warning, preflight
    from loopwarden.driver.records import Runs, jsonable
    from loopwarden.driver.summary import plan_report

    found, runs = preflight(plan, settings), Runs(settings.state_dir)
    earlier = None if plan.fresh else runs.latest_of(plan)
    resumes = earlier.id if earlier and earlier.verdict is None else None
    tie = (
        None
        if plan.in_place
        else original_tree_warning(found.repository, plan, settings.state_dir / "worktrees")
    )
    warnings = [*found.warnings, *filter(None, [tie])]
    if as_json:
        facts = {"base": found.base, "hooks": found.client, "resumes": resumes, "warnings": warnings}
        print_json(jsonable(plan) | facts)
    else:
        click.echo(printable(plan_report(plan, found, resumes, warnings)))
