import os
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from loopwarden.cards.files import Approvals, BadCard, read_card
from loopwarden.cards.plans import check_card
from loopwarden.cli.cards import EXAMPLES, card
from loopwarden.evidence.shell.gates import reserved_command
from loopwarden.evidence.shell.syntax import Invocation
from loopwarden.locations import shipped
from loopwarden.settings import Settings
from tests.support.repos import git, make_repo

CARDS = shipped("config") / "cards"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """With the project's tools on the PATH, and a `claude` that is never started."""
    (tmp_path / "claude").write_text("#!/bin/sh\n")
    (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(make_repo(tmp_path / "shop"))
    return Path.cwd()


def test_every_example_is_the_scaffold_of_an_archetype():
    assert {path.stem for path in CARDS.iterdir()} == set(EXAMPLES.values())


@pytest.mark.parametrize("archetype", EXAMPLES)
def test_an_example_loads_is_runnable_and_has_a_prompt(repo, archetype):
    for words in (["new", "mine", "--archetype", archetype], ["check", "loops/mine.toml"]):
        assert CliRunner().invoke(card, words, catch_exceptions=False).exit_code == 0
    written = read_card(repo / "loops/mine.toml").card
    assert (written.name, written.archetype) == ("mine", archetype)
    assert written.goal in CliRunner().invoke(card, ["prompt", "loops/mine.toml"]).output
    assert "unapproved, new" in CliRunner().invoke(card, ["list"]).output
    assert "File exists" in str(CliRunner().invoke(card, ["new", "mine"]).exception)


def test_a_new_card_goes_by_the_name_that_it_was_given(repo):
    CliRunner().invoke(card, ["new", "mine"])
    assert "The card is complete." in CliRunner().invoke(card, ["check", "mine"]).output


def test_a_name_means_this_repositorys_card_before_anothers(repo, tmp_path, monkeypatch):
    approvals, mine = Approvals(tmp_path / "state"), repo / "loops/mine.toml"
    CliRunner().invoke(card, ["new", "mine"])
    other = Path(shutil.copy(mine, make_repo(tmp_path / "blog")))
    approvals.grant(read_card(other))
    assert approvals.open("mine").path == mine

    approvals.grant(read_card(mine))
    git(repo, "add", "loops")
    git(repo, "commit", "-m", "Add a card")
    git(repo, "worktree", "add", "--detach", str(tmp_path / "run"))
    monkeypatch.chdir(tmp_path / "run")
    assert approvals.open("mine").path == mine


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('check = "pytest -q"', "", "exit.check: a convergence card needs it"),
        ("max = 5", "", "stop.max: it is required"),
        ("max = 5", "max = 5\nmaxx = 1", "stop.maxx: unknown key; the nearest is `max`"),
        ("max = 5", "max = true", "stop.max: it should be a valid integer"),
        ('"The tests pass."', '" "', "goal: it is empty"),
        ('"green-tests"', '"green tests"', "name: 'green tests' is not a name"),
        ("[exit]", "[exit", "it is not TOML"),
        ("pytest -q", "CI=1 pytets -q", "exit.check: `pytets` was not found"),
        ("pytest -q", "pytest 'a", "exit.check: the shell cannot read it"),
        ("claude -p", "clode -p", "the agent 'clode' was not found"),
        ("copies = []", 'copies = [".env"]', "cannot copy .env"),
        ('kind = "manual"', 'every = "1h"', "`every` has no meaning for this trigger"),
        ('kind = "manual"', 'kind = "event"\non = "file"', "needs `paths`"),
        ('kind = "manual"', 'kind = "schedule"\ncron = "nightly"', "not a cron expression"),
        ("[stop]", '[state]\nitems = ["a"]\n[stop]', "state.items: a convergence card has no use for it"),
        ("[stop]", '[state]\nfile = "cart.py"\n[stop]', "state.file: cannot read"),
    ],
)
def test_a_missing_or_unrunnable_part_is_named(repo, old, new, problem):
    (repo / "card.toml").write_text((CARDS / "green-tests.toml").read_text().replace(old, new))
    with pytest.raises(BadCard) as refusal:
        check_card(read_card(repo / "card.toml"), Settings())
    assert problem in str(refusal.value)


def test_a_budget_is_shown_as_it_was_written(repo):
    budget = "minutes = 30\ntokens = 1234567"
    (repo / "card.toml").write_text((CARDS / "green-tests.toml").read_text().replace("minutes = 60", budget))
    assert "30 minutes, 1234567 tokens" in CliRunner().invoke(card, ["check", "card.toml"]).output


def test_a_card_saved_on_windows_has_the_same_content(repo):
    shutil.copy(CARDS / "green-tests.toml", "plain.toml")
    Path("windows.toml").write_text(Path("plain.toml").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_card(Path("windows.toml")).digest == read_card(Path("plain.toml")).digest


@pytest.mark.parametrize(
    "words",
    [
        "card approve a",
        "card revoke a",
        "inbox resume a",
        "inbox extend a",
        "items done a b",
        "items retry a b",
    ],
)
def test_what_lets_work_through_is_a_persons_command(words):
    assert reserved_command(Invocation(["loopwarden", *words.split()], program="loopwarden"), "")
