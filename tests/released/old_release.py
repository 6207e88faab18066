"""Runs the real release 0.1.0, taken from git's history, and has it leave work for a later release."""

import os
import subprocess
from pathlib import Path

from tests.support.repos import make_repo

COMMIT = "fef645c"

CARD = """\
name = "files"
version = 1
archetype = "burn-down"
goal = "Both files exist."
exit.check = "test -e easy -a -e hard"
state.items = ["easy", "hard"]
stop.max = 10

[iteration]
unit = "One file."
check = 'test -e "$LOOPWARDEN_ITEM"'
agent = ["sh", "-c", 'test "$LOOPWARDEN_ITEM" = easy -o -e ~/inspired && touch "$LOOPWARDEN_ITEM"; true']
"""
_AGENT = "echo >>notes.py; test -e ~/inspired && touch mended; true"


def extract(folder):
    """Gives the environment in which `loopwarden` is 0.1.0, or None if this checkout lacks its commit."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, "daemon"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": os.fspath(folder / "daemon")}


def drive(daemon, repo, *options):
    """A run whose agent fails until the file `inspired` is in the home folder. So does the card's."""
    contract = ("--goal", "It is mended", "--check", "test -e mended", "--name", "mend")
    return daemon.run("run", "--json", *contract, *options, "--", "sh", "-c", _AGENT, cwd=repo)


def leave_work_unfinished(daemon, folder):
    """Makes a repository with a run that is out of iterations, and a card that has a blocked item."""
    repo = make_repo(folder, {"card.toml": CARD})
    ended = [
        drive(daemon, repo, "--max", 1),
        daemon.run("card", "approve", "card.toml", cwd=repo, input="y\n"),
        daemon.run("run", "files", cwd=repo),
    ]
    assert [each.returncode for each in ended] == [3, 0, 3], ended
    return repo
