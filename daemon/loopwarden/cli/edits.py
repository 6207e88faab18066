"""``track``, ``check``, ``watch`` and ``rollback``: the commands that count edits to files, and undo them."""

import os
import re
import shlex
import sys
import time
from pathlib import Path
from typing import NoReturn

import click

from loopwarden.cli import example, json_option, loop_argument
from loopwarden.cli.display import VERDICT_EXIT_CODES, print_answer, print_json, print_verdict, printable
from loopwarden.client import Client, LoopRef
from loopwarden.errors import BadInput, BadSettings
from loopwarden.locations import THRESHOLD_VARIABLES, from_environment
from loopwarden.model.names import short
from loopwarden.responses import Json, RollbackJson, WatchJson

_FIRST_SCAN_SECONDS = 60
_WHOLE_NUMBER = re.compile(r"\+?([0-9](?:_?[0-9]){0,20})(?:\.0+)?")


@click.command(epilog=example("loopwarden track shop/cart.py || echo 'reconsider'"))
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def track(file: Path, as_json: bool) -> None:
    """Count an edit of a file, and exit with the verdict.

    The exit code is 0 to go on, 1 for a warning and 2 for a stop. On a stop, standard output has the path
    of the report and nothing else.
    """
    track_file(file, as_json)


@click.command(epilog=example("loopwarden check", 'eval "$(loopwarden check --env)"'))
@loop_argument
@click.option("--env", "as_env", is_flag=True, help="Print shell variables, quoted for eval.")
@json_option
def check(loop: LoopRef, as_env: bool, as_json: bool) -> None:
    """Say where a loop stands, and exit with the verdict.

    LOOP is the current folder's by default. The exit codes and the output are those of `track`.
    A higher LOOP_HARD_THRESHOLD lowers only a verdict that the daemon's own edit limit brought.

    \b
    --env sets all of these, and leaves empty what does not apply:
      LOOP_NAME, LOOP_VERDICT, LOOP_RULE, LOOP_SUMMARY, LOOP_ITERATIONS
      ATTEMPT_COUNT, TIME_INVESTED (whole active minutes)
      ESCALATION_TRIGGERED, SOLUTION_FOUND (true or false)
      ISSUE_TYPE (the class of the problem)
      COLLABORATOR_SELECTED, COLLABORATOR_FALLBACK
      COLLABORATION_PACKAGE_PATH (the report's file)
      COLLABORATION_STATUS (sent, answered or closed)
    """
    if as_env:
        _print_variables(loop)
    check_loop(loop, as_json)


def track_file(file: Path, as_json: bool = False) -> NoReturn:
    client = Client()
    outcome = client.track(file, **_thresholds())
    if outcome["status"] == "rejected":
        raise BadInput(outcome["reason"])
    answer: Json = {**outcome, "summary": outcome["reason"], "next": "", "report": None}
    if VERDICT_EXIT_CODES[outcome["verdict"]]:
        status = client.check(outcome["loop"])
        answer.update(summary=status["summary"], next=status["next"], report=status["report"])
    _exit_with_verdict(answer, as_json)


def check_loop(loop: LoopRef, as_json: bool = False) -> NoReturn:
    _exit_with_verdict(dict(Client().check(loop, **_thresholds())), as_json)


def _print_variables(loop: LoopRef) -> NoReturn:
    client = Client()
    status = client.check(loop, **_thresholds())
    for name, value in client.variables(status["loop"]).items():
        click.echo(f"{name}={shlex.quote(value)}")
    sys.exit(VERDICT_EXIT_CODES[status["verdict"]])


def _exit_with_verdict(status: Json, as_json: bool) -> NoReturn:
    code = VERDICT_EXIT_CODES[status["verdict"]]
    if as_json:
        print_json(status)
        sys.exit(code)
    line = printable(f"{short(status['loop'])}  {status['summary']}").rstrip()
    advice = f"\n{status['next']}" if code and status["next"] else ""
    stopped = code == VERDICT_EXIT_CODES["stop"]
    print_verdict(status["verdict"], line + advice, err=stopped)
    if stopped and status["report"]:
        click.echo(status["report"])
    sys.exit(code)


def _thresholds() -> dict[str, int]:
    """The edit limits in this command's environment. The daemon applies those of the settings file."""
    limits = {}
    for key, variable in THRESHOLD_VARIABLES.items():
        name, given = f"LOOPWARDEN_RULES__{key.upper()}", from_environment("rules", key)
        if given is None:
            name, given = variable, os.environ.get(variable, "")
        if not (value := str(given).strip()):
            continue
        if not (whole := _WHOLE_NUMBER.fullmatch(value)) or not 0 < int(whole[1]) < 2**53:
            raise BadSettings(f"{name}: {value!r} is not a whole number from 1")
        limits[key] = int(whole[1])
    return limits


@click.command(epilog=example("loopwarden rollback shop/cart.py"))
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@json_option
def rollback(file: Path, as_json: bool) -> None:
    """Restore a file to the start of the episode, and keep a copy.

    Uncommitted work from before the episode stays, and so does what a commit, pull or merge changed.
    A rollback is a recovery from a stop.
    """
    done = Client().rollback(file)
    print_answer(as_json, done, _rollback_lines(done))


def _rollback_lines(done: RollbackJson) -> list[str]:
    path, outcome = done["path"], done["outcome"]
    if done["doubt"]:
        lines = [f"{'Rolled back' if done['changed'] else 'Did not change'} {path}: {done['doubt']}."]
    elif not done["changed"]:
        lines = [f"{path} is already as it was when the episode began."]
    elif done["removed"]:
        lines = [f"Removed {path}, which did not exist when the episode began."]
    else:
        lines = [f"Restored {path} as it was when the episode began."]
    if done["kept"]:
        lines.append(f"To undo this, copy back the version that is kept at {done['kept']}")
    if outcome["verdict"] not in ("ok", "done"):
        lines.append(f"The loop still stands at {outcome['verdict']}: {outcome['reason']}")
    return lines


_path_argument = click.argument("path", type=click.Path(path_type=Path, readable=False), default=".")


@click.group(epilog=example('loopwarden watch add ~/src/shop --check "pytest -q"'))
def watch() -> None:
    """Change which folders the daemon watches."""


@watch.command(epilog=example('loopwarden watch add ~/src/shop --check "pytest -q"'))
@_path_argument
@click.option("--check", metavar="COMMAND", help="Run this when edits settle; a pass starts a new episode.")
@click.option("--settle", metavar="DURATION", help="How long no file must change before the check runs.")
@click.option("--timeout", metavar="DURATION", help="How long the check may take.")
@click.option(
    "--ignore", metavar="PATTERN", multiple=True, help="A pattern to leave out, besides those in .gitignore."
)
@click.option("--poll", is_flag=True, help="Scan every second, for a mount that reports no changes.")
@json_option
def add(path: Path, as_json: bool, **options: object) -> None:
    """Watch PATH from now on, also after a restart.

    PATH is the current folder by default. The command returns once every save in it will be seen.
    """
    added = add_watch(Client(), path, **options)
    print_answer(as_json, added, _watch_line(added))


@watch.command(epilog=example("loopwarden watch remove ~/src/shop"))
@_path_argument
@json_option
def remove(path: Path, as_json: bool) -> None:
    """Stop watching PATH; its loops are kept."""
    removed = Client().remove_watch(path)
    print_answer(as_json, {"removed": removed}, f"no longer watching {removed}")


@watch.command("list", epilog=example("loopwarden watch list --json"))
@json_option
def list_(as_json: bool) -> None:
    """Show the watched folders, and how each is doing."""
    watches = Client().watches()
    nothing = "No folder is watched. Add one with `loopwarden watch add PATH`."
    print_answer(as_json, {"watches": watches}, "\n".join(map(_watch_line, watches)) or nothing)


def add_watch(client: Client, path: Path, **options: object) -> WatchJson:
    """Add a watch, and wait for its first scan."""
    given = {name: value for name, value in options.items() if value}
    added = client.add_watch(path, **given)
    deadline = time.monotonic() + _FIRST_SCAN_SECONDS
    while added["ok"] and not added["ready"] and time.monotonic() < deadline:
        time.sleep(0.05)
        added = next((each for each in client.watches() if each["path"] == added["path"]), added)
    return added


def _watch_line(status: WatchJson) -> str:
    state = "watching" if status["ready"] else "scanning" if status["ok"] else "waiting"
    notes = [f"check: {status['check']}" if status["check"] else "", status["detail"]]
    return "  ".join(filter(None, [f"{state:8}", status["path"], *notes]))
