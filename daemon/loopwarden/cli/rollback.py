"""``rollback``: puts a file back as it was when the episode began."""

import shlex
from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, print_answer
from loopwarden.client import Client, Json, spelt


@click.command(epilog=example("loopwarden rollback shop/cart.py"))
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@json_option
def rollback(file: Path, as_json: bool) -> None:
    """Restore FILE to the start of the episode, keeping what it replaces.

    Uncommitted work from before the episode stays, and so does what a commit, pull or merge changed.
    A rollback is a recovery from a stop.
    """
    done = Client().post("/v1/rollback", {"path": spelt(file), "folder": spelt(Path.cwd())})
    print_answer(as_json, done, "\n".join(_account(done, file)))


def _account(done: Json, file: Path) -> list[str]:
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
        lines.append(f"To undo this: {shlex.join(['cp', done['kept'], str(file)])}")
        lines.append(f"What it replaced is kept at {done['kept']}")
    if outcome["verdict"] not in ("ok", "done"):
        lines.append(f"The loop still stands at {outcome['verdict']}: {outcome['reason']}")
    return lines
