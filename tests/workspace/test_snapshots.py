import os
import shutil

import pytest

from loopwarden.errors import BadInput
from loopwarden.workspace.snapshots import Snapshots, Worktree
from loopwarden.workspace.trees import difference, patch, shortened
from tests.support.repos import commit, git, make_repo, write


@pytest.fixture
def tree(tmp_path):
    repo = make_repo(tmp_path / "shop", {"cart.py": "total = 0\n", "lock": "1\n", "docs/a": "a\n"})
    worktree = Worktree.at(tmp_path / "home", repo, "loopwarden/run")
    worktree.create("HEAD")
    return worktree


def changed(tree, snapshots):
    before = tree.tip()
    snapshots.keep("next", snapshots.take(before, "work"))
    return set(difference(tree.root, before, tree.tip()).files)


def test_a_snapshot_needs_no_identity_and_no_signing_key(tree, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    git(tree.root, "config", "commit.gpgsign", "true")
    git(tree.root, "config", "user.useConfigOnly", "true")
    write(tree.root, {"cart.py": "total = 1\n"})

    assert changed(tree, Snapshots(tree, "run")) == {"cart.py"}
    assert git(tree.root, "status", "--porcelain") == ""


def test_any_name_and_any_kind_of_change_is_kept_and_undone(tree):
    base, snapshots = tree.tip(), Snapshots(tree, "run")
    shutil.rmtree(tree.root / "docs")
    (tree.root / "lock").unlink()
    files = {"docs": "now a file", "lock/inner": "now a folder", "-a b*\n.txt": "odd", "größe": "x"}
    write(tree.root, files)
    assert changed(tree, snapshots) == {*files, "docs/a", "lock"}

    before, after = snapshots.restore(base, tree.tip(), "back")

    assert sorted(path.name for path in tree.root.iterdir()) == [".git", "cart.py", "docs", "lock"]
    assert (patch(tree.root, base, after), git(tree.root, "show", f"{before}:docs")) == ("", "now a file")


def test_a_folder_can_become_a_link(tree):
    snapshots = Snapshots(tree, "run")
    (tree.root / "docs").rename(tree.root / "manual")
    (tree.root / "docs").symlink_to("manual")

    assert changed(tree, snapshots) == {"docs", "docs/a", "manual/a"}


def test_a_tracked_file_that_a_tool_rewrote_counts_once_the_agent_changes_it(tree):
    write(tree.root, {"lock": "2\n", "out [1]/x": "product"})
    Snapshots(tree, "run").leave_out_products()
    snapshots = Snapshots(tree, "run")
    write(tree.root, {"out [1]/y": "product"})
    assert changed(tree, snapshots) == set()

    write(tree.root, {"lock": "3\n"})

    assert changed(tree, snapshots) == {"lock"}


def test_a_copy_over_a_tracked_file_is_never_committed_and_outlives_a_restore(tree):
    base, snapshots = tree.tip(), Snapshots(tree, "run")
    snapshots.leave_out(["lock"])
    write(tree.root, {"lock": "secret\n", "cart.py": "total = 1\n"})
    assert changed(tree, snapshots) == {"cart.py"}

    snapshots.restore(base, tree.tip(), "back")

    assert (tree.root / "lock").read_text() == "secret\n"


def test_an_agents_own_commit_stays_on_the_branch_even_if_made_on_another(tree):
    base, snapshots = tree.tip(), Snapshots(tree, "run")
    git(tree.root, "switch", "-qc", "other")
    own = commit(tree.root, {"cart.py": "total = 1\n"})

    snapshots.keep("1", snapshots.take(base, "work"))

    assert (tree.tip(), git(tree.root, "branch", "--show-current")) == (own, tree.branch)


def test_a_quick_edit_of_the_same_size_gets_a_later_second(tree):
    snapshots, file = Snapshots(tree, "run"), tree.root / "cart.py"
    seconds = [int(file.stat().st_mtime)]
    for total in (1, 2, 3):
        file.write_text(f"total = {total}\n")
        assert changed(tree, snapshots) == {"cart.py"}
        seconds.append(int(file.stat().st_mtime))

    assert seconds == sorted(set(seconds))


def test_a_worktree_that_lost_its_git_file_is_an_error(tree):
    (tree.root / ".git").unlink()

    with pytest.raises(BadInput, match="no longer a git worktree"):
        Snapshots(tree, "run")


def test_a_huge_file_does_not_crowd_a_test_out_of_the_diff():
    small = "diff --git a/test_z.py b/test_z.py\n-assert x\n"

    diff = shortened("diff --git a/big b/big\n" + "+generated\n" * 10**6 + small)

    assert diff.endswith("more lines of this file]\n" + small)
    assert len(diff) < 10**6


def test_no_two_states_of_a_file_share_a_second_even_across_a_restart(tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "repo")
    worktree = Worktree.at(tmp_path / "run", repo, "loopwarden/run")
    worktree.create("HEAD")
    file, head, seconds = worktree.root / "cart.py", git(repo, "rev-parse", "HEAD"), set()
    now = int(file.stat().st_mtime)
    monkeypatch.setattr("time.time", lambda: now)

    for total in (10, 20, 30):
        file.write_text(f"total = {total}\n")
        os.utime(file, (now, now))
        head = Snapshots(worktree, "run").take(head, "change")
        seconds.add(int(file.stat().st_mtime))

    assert len(seconds) == 3
