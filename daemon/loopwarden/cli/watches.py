"""``watch``: which folders the daemon watches."""

import time
from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client, Json, spelt

_path_argument = click.argument("path", type=click.Path(path_type=Path, readable=False), default=".")
_FIRST_SCAN_SECONDS = 60


@click.group(epilog=example('loopwarden watch add ~/src/shop --check "pytest -q"'))
def watch() -> None:
    """Change which folders the daemon watches."""


@watch.command(epilog=example('loopwarden watch add ~/src/shop --check "pytest -q"'))
@_path_argument
@click.option("--check", metavar="COMMAND", help="Run this when edits settle; a pass starts a new episode.")
@click.option("--settle", metavar="DURATION", help="How long no file must change before the check runs.")
@click.option("--timeout", metavar="DURATION", help="How long the check may take.")
@click.option("--ignore", metavar="PATTERN", multiple=True, help="Leave out more than .gitignore does.")
@click.option("--poll", is_flag=True, help="For a network or container mount that reports no changes.")
@json_option
def add(path: Path, as_json: bool, **options: object) -> None:
    """Watch PATH from now on, also after a restart.

    PATH is the current folder by default. The command returns once every save in it will be seen.
    """
    added = add_watch(Client(), path, **options)
    print_answer(as_json, added, _describe(added))


@watch.command(epilog=example("loopwarden watch remove ~/src/shop"))
@_path_argument
@json_option
def remove(path: Path, as_json: bool) -> None:
    """Stop watching PATH; its loops are kept."""
    answer = Client().post("/v1/watches/remove", {"path": spelt(path)})
    print_answer(as_json, answer, f"no longer watching {answer['removed']}")


@watch.command("list", epilog=example("loopwarden watch list --json"))
@json_option
def list_(as_json: bool) -> None:
    """Show the watched folders, and how each is doing."""
    answer = Client().get("/v1/watches")
    nothing = "No folder is watched. Add one with `loopwarden watch add PATH`."
    print_answer(as_json, answer, "\n".join(map(_describe, answer["watches"])) or nothing)


def add_watch(client: Client, path: Path, **options: object) -> Json:
    """Returns once the first scan is done."""
    given = {name: value for name, value in options.items() if value}
    added: Json = client.post("/v1/watches", {"path": spelt(path), **given})
    deadline = time.monotonic() + _FIRST_SCAN_SECONDS
    while added["ok"] and not added["ready"] and time.monotonic() < deadline:
        time.sleep(0.05)
        watches = client.get("/v1/watches")["watches"]
        added = next((each for each in watches if each["path"] == added["path"]), added)
    return added


def _describe(status: Json) -> str:
    state = "watching" if status["ready"] else "scanning" if status["ok"] else "waiting"
    notes = [f"check: {status['check']}" if status["check"] else "", status["detail"]]
    return "  ".join(filter(None, [f"{state:8}", status["path"], *notes]))
