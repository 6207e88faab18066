"""``report``, ``explain`` and ``solve``: understanding a loop, and recording how it ended."""

import contextlib
import os
from datetime import datetime
from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, loop_argument, print_answer, print_json
from loopwarden.cli.timeline import timeline
from loopwarden.client import Client, about
from loopwarden.errors import BadInput
from loopwarden.locations import state_dir
from loopwarden.model.names import short


@click.command(epilog=example("loopwarden report", "loopwarden report acme/shop#7 --prompt | claude -p"))
@loop_argument
@click.option("--prompt", "as_prompt", is_flag=True, help="Print only the text to paste into another model.")
@json_option
def report(loop: str | None, as_prompt: bool, as_json: bool) -> None:
    """Print a loop's escalation package as Markdown.

    It says what is stuck, what was tried and what to do, as of now.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    found = Client().get("/v1/report", **_meant(loop))
    if as_json:
        print_json(found)
    else:
        click.echo(found["prompt" if as_prompt else "markdown"], nl=False)


@click.command(epilog=example("loopwarden explain", "loopwarden explain acme/shop#7 --all"))
@loop_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also show calls that were allowed, and every repeat."
)
@json_option
def explain(loop: str | None, everything: bool, as_json: bool) -> None:
    """Show a loop's timeline: what counted, what did not, and why.

    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    found = Client().get("/v1/history", **_meant(loop))
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join(timeline(found["status"], found["records"], everything)))


@click.command(
    epilog=example(
        'loopwarden solve --solution "Round the total, not each line" \\',
        '  --why "Each attempt tuned the rate" --follow-up "Test half-cent prices"',
    )
)
@loop_argument
@click.option("--solution", required=True, metavar="TEXT", help="What fixed it.")
@click.option("--why", default="", metavar="TEXT", help="Why the earlier attempts failed.")
@click.option(
    "--prevention", "--prevent", default="", metavar="TEXT", help="How to keep it from coming back."
)
@click.option("--follow-up", multiple=True, metavar="TEXT", help="Work that is left; each goes to the inbox.")
@click.option("--by", default="", metavar="NAME", help="Who found it.")
@json_option
def solve(loop: str | None, follow_up: tuple[str, ...], as_json: bool, **texts: str) -> None:
    """Record how a loop's failure was solved, for when it comes back.

    It does not lift a stop or an escalation.
    LOOP can be a run. By default it is the current folder's, or its latest run if that is newer.
    """
    account = {name: _valid(text) for name, text in texts.items()}
    solved = Client().post("/v1/solve", account | {"follow_ups": [*map(_valid, follow_up)]}, **_meant(loop))
    lines = [f"Recorded for {short(solved['loop'])}."]
    if not solved["solution"]["confirmed"]:
        lines.append("No passing check confirms it yet, and it will be offered as unconfirmed.")
    if way := {"stop": "reset --reason", "escalate": "resume"}.get(solved["verdict"]):
        lines.append(
            f"The verdict stays `{solved['verdict']}` until the check passes, or `loopwarden {way}`."
        )
    lines += [f"In the inbox as {item['id']}: {item['summary']}" for item in solved["follow_ups"]]
    print_answer(as_json, solved, "\n".join(lines))


def _meant(loop: str | None) -> dict[str, str]:
    """A run has a loop of its own, but is started, and asked after, from the user's folder."""
    query = about(loop)
    if "loop" in query or not (state_dir() / "runs").is_dir():
        return query
    from loopwarden.driver.records import Runs

    runs = Runs(state_dir())
    if not (started := [each for each in runs.within(Path(loop or ".").resolve()) if each.checkpoints]):
        return query
    with contextlib.suppress(BadInput):
        for own in Client().get("/v1/loops", **query)["loops"]:
            newer = datetime.fromisoformat(own["updated"]).timestamp() > started[-1].updated
            if newer or own["verdict"] in ("stop", "escalate"):
                return query
    # Of a work list's items, the one to read about is the one that failed.
    listed = [each for each in started if each.worktree == started[-1].worktree]
    return {"loop": ([each for each in listed if each.verdict != "done"] or listed)[-1].loop}


def _valid(text: str) -> str:
    """A command line can hold bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="replace")
