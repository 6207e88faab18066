"""``track`` and ``check``: the commands whose exit code is a verdict."""

import os
import re
import sys
from pathlib import Path
from typing import NoReturn

import click

from loopwarden.cli.display import coloured
from loopwarden.cli.options import (
    VERDICT_EXIT_CODES,
    example,
    json_option,
    loop_argument,
    print_json,
    printable,
)
from loopwarden.client import Client, Json, about, spelt
from loopwarden.errors import BadInput, BadSettings
from loopwarden.locations import THRESHOLD_VARIABLES, from_environment
from loopwarden.model.names import short

_WHOLE_NUMBER = re.compile(r"\+?([0-9](?:_?[0-9]){0,20})(?:\.0+)?")


@click.command(epilog=example("loopwarden track shop/cart.py || echo 'reconsider'"))
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def track(file: Path, as_json: bool) -> None:
    """Count an edit of FILE, and exit with the verdict.

    The exit code is 0 to go on, 1 for a warning and 2 for a stop. On a stop, standard output has the path
    of the report and nothing else.
    """
    track_file(file, as_json)


@click.command(epilog=example("loopwarden check", 'eval "$(loopwarden check --env)"'))
@loop_argument
@click.option("--env", "as_env", is_flag=True, help="Print shell variables, quoted for eval.")
@json_option
def check(loop: str | None, as_env: bool, as_json: bool) -> None:
    """Say where a loop stands, and exit with the verdict.

    LOOP is the current folder's by default. The exit codes and the output are those of `track`.
    """
    if as_env:
        _print_variables(loop)
    check_loop(loop, as_json)


def track_file(file: Path, as_json: bool = False) -> NoReturn:
    client = Client()
    request = {"path": spelt(file), "folder": spelt(Path.cwd()), **_thresholds()}
    outcome = client.post("/v1/track", request)
    if outcome["status"] == "rejected":
        raise BadInput(outcome["reason"])
    standing = {"summary": outcome["reason"], "next": "", "report": None}
    if VERDICT_EXIT_CODES[outcome["verdict"]]:
        standing = client.get("/v1/check", loop=outcome["loop"])
    _finish(outcome | {key: standing[key] for key in ("summary", "next", "report")}, as_json)


def check_loop(loop: str | None, as_json: bool = False) -> NoReturn:
    _finish(Client().get("/v1/check", **about(loop), **_thresholds()), as_json)


def _print_variables(loop: str | None) -> NoReturn:
    import shlex

    client = Client()
    standing = client.get("/v1/check", **about(loop), **_thresholds())
    for name, value in client.get("/v1/variables", loop=standing["loop"]).items():
        click.echo(f"{name}={shlex.quote(value)}")
    sys.exit(VERDICT_EXIT_CODES[standing["verdict"]])


def _finish(standing: Json, as_json: bool) -> NoReturn:
    code = VERDICT_EXIT_CODES[standing["verdict"]]
    if as_json:
        print_json(standing)
        sys.exit(code)
    line = printable(f"{short(standing['loop'])}  {standing['summary']}").rstrip()
    advice = f"\n{printable(standing['next'])}" if code and standing["next"] else ""
    stopped = code == VERDICT_EXIT_CODES["stop"]
    click.echo(f"{coloured(standing['verdict'].upper())}  {line}{advice}", err=stopped)
    if stopped and standing["report"]:
        click.echo(standing["report"])
    sys.exit(code)


def _thresholds() -> dict[str, int]:
    """The caller's own limits. The daemon knows those of the settings file."""
    given = {key: from_environment("rules", key) for key in THRESHOLD_VARIABLES}
    limits = {}
    for key, variable in THRESHOLD_VARIABLES.items():
        name = variable if given[key] is None else f"LOOPWARDEN_RULES__{key.upper()}"
        if not (value := str(os.environ.get(variable, "") if given[key] is None else given[key]).strip()):
            continue
        if not (whole := _WHOLE_NUMBER.fullmatch(value)) or not 0 < int(whole[1]) < 2**53:
            raise BadSettings(f"{name}: {value!r} is not a whole number from 1")
        limits[key] = int(whole[1])
    return limits
