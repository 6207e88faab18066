"""No run, restore or clean-up costs a person their work."""

import shutil
from pathlib import Path

import pytest

from loopwarden.driver.cleanup import clean, prune
from loopwarden.driver.records import Runs
from loopwarden.driver.restoring import restore, undo_restore
from tests.support.driving import REPLAY, json_of, printed, writes
from tests.support.repos import commit, git, make_repo, write

GREEN = writes(printed())
MINE = "an afternoon's work\n"


@pytest.fixture
def runs(settings):
    return Runs(settings.state_dir)


def page(first="a", last="z"):
    return "\n".join([first, *"bcdefgh", last, ""])


def in_a_ref(repo):
    return MINE.strip() in git(repo, "log", "--all", "-p", "-m")


def branch_off(repo, files):
    """Leaves a branch `theirs`, one commit ahead."""
    git(repo, "switch", "-qc", "theirs")
    commit(repo, files)
    git(repo, "switch", "-q", "main")


def add_submodule(repo):
    library = make_repo(repo.parent / "library", {"lib.py": "x = 1\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "library")
    commit(repo, {})


def untracked(repo):
    write(repo, {"notes": MINE})


def modified(repo):
    commit(repo, {"notes": "base\n"})
    write(repo, {"notes": MINE})


def skip_worktree(repo):
    modified(repo)
    git(repo, "update-index", "--skip-worktree", "notes")


def assume_unchanged(repo):
    modified(repo)
    git(repo, "update-index", "--assume-unchanged", "notes")


def ignored(repo):
    commit(repo, {".gitignore": "notes\n"})
    write(repo, {"notes": MINE})


def added_by_force(repo):
    ignored(repo)
    git(repo, "add", "--force", "notes")


def stripped_by_a_filter(repo):
    git(repo, "config", "filter.strip.clean", "sed /afternoon/d")
    commit(repo, {".gitattributes": "notes filter=strip\n", "notes": MINE})


def in_a_submodule(repo):
    add_submodule(repo)
    write(repo, {"library/lib.py": MINE})
    return "library/lib.py"


def in_a_nested_repository(repo):
    write(make_repo(repo / "nested"), {"notes": MINE})
    return "nested/notes"


KINDS = [untracked, modified, skip_worktree, assume_unchanged, ignored, added_by_force, stripped_by_a_filter]


@pytest.mark.parametrize("harm", ["echo agent >{}", "rm {}"])
@pytest.mark.parametrize("kind", [*KINDS, in_a_submodule, in_a_nested_repository])
async def test_a_restore_in_place_brings_back_any_kind_of_file_with_its_mode(play, project, runs, kind, harm):
    file = project / (kind(project) or "notes")
    file.chmod(0o600)
    index = (project / ".git/index").read_bytes()
    result = await play(f"{harm.format(file)}; {GREEN}", in_place=True)

    restore(runs, result.run, 0)

    assert (file.read_text(), file.stat().st_mode & 0o777) == (MINE, 0o600)
    assert (project / ".git/index").read_bytes() == index


async def test_a_link_comes_back_as_a_link_and_nothing_is_written_through_one(play, project, runs, tmp_path):
    outside = tmp_path / "outside"
    write(outside, {"notes": "not ours\n"})
    write(project, {"docs/notes": MINE})
    (project / "link").symlink_to("cart.py")
    result = await play(f"rm -r link docs; echo x >link; ln -s {outside} docs; {GREEN}", in_place=True)

    restore(runs, result.run, 0)

    assert (project / "link").readlink() == Path("cart.py")
    assert ((project / "docs/notes").read_text(), (outside / "notes").read_text()) == (MINE, "not ours\n")


async def test_a_sparse_checkout_stays_sparse_and_loses_nothing(play, project, runs):
    commit(project, {"far/away": "x\n"})
    git(project, "sparse-checkout", "set", "near")
    write(project, {"outside/notes": MINE})
    result = await play(GREEN, in_place=True)

    restore(runs, result.run, 0)

    assert result.checkpoints[1].changed.files == ("result",)
    assert ((project / "far").exists(), (project / "outside/notes").read_text()) == (False, MINE)


async def test_an_agent_that_empties_gitignore_puts_no_secret_in_git_or_at_risk(play, project, runs):
    ignored(project)
    result = await play(f": >.gitignore; {GREEN}", in_place=True)

    restore(runs, result.run, 0)

    assert ((project / "notes").read_text(), in_a_ref(project)) == (MINE, False)


async def test_a_restore_copies_an_ignored_file_that_is_in_its_way(play, project, runs):
    result = await play(f"rm cart.py; echo cart.py >.gitignore; {GREEN}")
    write(result.worktree.root, {"cart.py/notes": MINE})

    done = restore(runs, result.run, 0)

    assert (done.kept_in / "cart.py/notes").read_text() == MINE
    assert (result.worktree.root / "cart.py").read_text() == "total = 0\n"


async def test_a_run_in_place_says_what_it_could_not_copy_and_what_it_changed(play, project, monkeypatch):
    monkeypatch.setattr("loopwarden.driver.restoring.MOST_COPIED_BYTES", 100)
    commit(project, {".gitignore": "data\n.env\n.venv\n"})
    write(project, {"data/big": "x" * 90, ".env": MINE, ".venv/pyvenv.cfg": "x" * 200})

    result = await play(f"rm .env; {GREEN}", in_place=True)

    assert any("no checkpoint holds data, and" in getattr(each, "text", "") for each in play.heard)
    (note,) = (note for note in result.notes if ".env" in note)
    assert Path(note.rpartition(" ")[2], ".env").read_text() == MINE


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("arrival", ["merge --autostash theirs", "rebase --autostash theirs"])
async def test_a_restore_keeps_what_arrived_after_the_run(play, project, runs, in_place, arrival):
    commit(project, {"cart.py": page()})
    branch_off(project, {"cart.py": page(last="theirs"), "new.py": "theirs\n"})
    result = await play(writes({"cart.py": page(first="agent")} | printed()), in_place=in_place)
    root = result.worktree.root
    git(root, *arrival.split())

    for _ in range(2):
        done = restore(runs, result.run, 0)
        assert ((root / "cart.py").read_text(), (root / "new.py").exists()) == (page(last="theirs"), True)
        assert (done.stayed, git(root, "diff", "theirs")) == (["cart.py", "new.py"], "")


@pytest.mark.parametrize("in_place", [True, False])
async def test_a_rollback_on_a_stall_keeps_a_pull_from_the_middle_of_the_run(play, project, in_place):
    branch_off(project, {"new.py": "theirs\n"})
    worse = writes(printed("total", "tax", "a", "b"))

    result = await play(f"git pull -q . theirs; {worse}", GREEN, on_stall="rollback", in_place=in_place)

    assert (result.verdict, (result.worktree.root / "new.py").exists()) == ("done", True)
    assert any("stay in new.py" in note for note in result.notes)


async def test_a_run_in_place_does_not_go_on_over_tampering_that_was_committed(play, project):
    tests = "def test_total():\n    assert total() == 42\n"
    commit(project, {"test_cart.py": tests})
    tamper = writes({"test_cart.py": f"@pytest.mark.skip\n{tests}"})

    result = await play(f"{tamper}; git commit -qam skip", GREEN, on_stall="rollback", in_place=True)

    assert (result.verdict, result.iterations) == ("stop", 1)


async def test_a_restore_undoes_the_agents_commits_on_the_runs_branch_but_not_a_persons(play, runs):
    result = await play(f"echo agent >cart.py; {GREEN}; git commit -qam agent")
    commit(result.worktree.root, {"notes": MINE})

    restore(runs, result.run, 0)

    assert git(result.worktree.root, "diff", "--name-only", "main") == "notes"


async def test_a_file_whose_commit_conflicts_stays_and_the_command_says_how_to_get_the_other(
    play, project, typed
):
    modified(project)
    await play(f"echo agent >notes; {GREEN}", in_place=True)
    git(project, "commit", "-qm", "take this", "notes")

    said = typed("restore", "--iteration", "0", cwd=project).stdout

    assert (project / "notes").read_text() == "agent\n"
    git(project, *said.partition("all the same: git ")[2].partition("FILE")[0].split(), "notes")
    assert (project / "notes").read_text() == MINE


async def test_a_restore_can_be_undone(play, project, runs):
    result = await play(GREEN, in_place=True)
    untracked(project)
    (project / "notes").chmod(0o700)
    restore(runs, result.run, 0)
    assert not (project / "notes").exists()

    undo_restore(runs, result.run)

    assert ((project / "notes").read_text(), (project / "notes").stat().st_mode & 0o777) == (MINE, 0o700)
    assert (project / "result").read_text() == printed()["result"]


def only_staged(repo):
    modified(repo)
    git(repo, "add", "notes")
    write(repo, {"notes": "a later try\n"})


def stashed(repo):
    modified(repo)
    git(repo, "stash")


@pytest.mark.parametrize("kind", [untracked, modified, skip_worktree, only_staged, stashed])
async def test_clean_keeps_a_ref_to_work_from_before_a_run_in_place(play, project, typed, kind):
    kind(project)
    await play(f"echo agent >notes; git add -A; git stash clear; {GREEN}", in_place=True)

    (cleaned,) = json_of(typed("clean", "--branch", "--json", cwd=project))["cleaned"]

    assert MINE.strip() in [git(project, "show", f"{ref}:notes") for ref in cleaned["kept_refs"]]


async def test_clean_keeps_no_ref_to_what_is_still_in_the_files(play, project, runs):
    modified(project)
    result = await play(GREEN, in_place=True)

    clean(runs, result.run)

    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


async def test_the_clean_up_of_old_runs_keeps_what_a_restore_replaced(play, project, runs):
    result = await play(GREEN, in_place=True)
    untracked(project)
    restore(runs, result.run, 0)

    prune(runs, retention=0)

    assert (runs.all(), in_a_ref(project)) == ([], True)


@pytest.mark.parametrize("in_place", [True, False])
async def test_edits_between_two_starts_of_a_run_are_saved_before_the_agent_resumes(play, project, in_place):
    turns = writes(printed("tax")), f"echo agent >notes; {GREEN}"
    first = await play(*turns, in_place=in_place, max=1)
    untracked(first.worktree.root)

    second = await play(*turns, in_place=in_place, max=2, override="one more")

    assert (second.run, second.verdict, in_a_ref(project)) == (first.run, "done", True)


def committed(repo):
    commit(repo, {"notes": MINE})


def committed_on_a_detached_head(repo):
    git(repo, "switch", "-q", "--detach", "main")
    committed(repo)
    write(repo, {"notes": "a later try\n"})


@pytest.mark.parametrize("branch", [False, True])
@pytest.mark.parametrize("kind", [untracked, only_staged, committed, committed_on_a_detached_head])
async def test_clean_keeps_what_a_person_did_in_the_runs_worktree(play, project, runs, kind, branch):
    result = await play(GREEN)
    kind(result.worktree.root)

    clean(runs, result.run, branch=branch)

    assert (result.worktree.root.exists(), in_a_ref(project)) == (False, True)


async def test_clean_with_branch_leaves_no_ref_and_says_how_to_get_the_branch_back(play, project, typed):
    result = await play(GREEN)

    said = typed("clean", "--branch", cwd=project).stdout

    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    git(project, *said.partition("back: git ")[2].split())
    assert git(project, "rev-parse", result.worktree.branch) == result.head


async def test_clean_copies_out_ignored_work_but_not_what_the_set_up_made(play, project, runs):
    commit(project, {".gitignore": "*.log\n.env\n"})
    write(project, {".env": "KEY=1\n"})
    result = await play(GREEN, copy=(".env",), setup=("touch built",))
    write(result.worktree.root, {".env": MINE, "notes.log": MINE, "node_modules/a": "x"})
    restore(runs, result.run, 0)

    done = clean(runs, result.run)

    assert done.kept_files == [".env", "notes.log"]
    assert (done.kept_in / ".env").read_text() == MINE


async def test_clean_keeps_the_commits_and_files_of_a_submodule(play, project, runs):
    add_submodule(project)
    result = await play(GREEN, setup=("git -c protocol.file.allow=always submodule update -q --init",))
    inside = result.worktree.root / "library"
    unpushed = commit(inside, {"lib.py": MINE})
    untracked(inside)

    done = clean(runs, result.run)

    git(project / "library", "fetch", "-q", done.kept_in / "library.bundle", "HEAD")
    assert git(project / "library", "show", f"{unpushed}:lib.py") == MINE.strip()
    assert (done.kept_in / "library/notes").read_text() == MINE


async def test_clean_removes_nothing_if_it_cannot_keep_a_copy(play, project, runs, typed):
    result = await play(GREEN)
    ignored(result.worktree.root)
    shutil.rmtree(kept := runs.state_dir / "kept", ignore_errors=True)
    kept.write_text("in the way")

    done = typed("clean", cwd=project)

    kept.unlink()
    assert (done.returncode, (result.worktree.root / "notes").read_text()) == (65, MINE)


@pytest.mark.parametrize("in_place", [True, False])
async def test_clean_keeps_the_files_of_a_run_whose_repository_is_gone(play, project, runs, in_place):
    result = await play(GREEN, in_place=in_place)
    untracked(result.worktree.root)
    shutil.rmtree(project / ".git")

    done = clean(runs, result.run)

    assert (runs.all(), ((done.kept_in or project) / "notes").read_text()) == ([], MINE)


@pytest.mark.parametrize(
    ("harm", "check"),
    [
        ("echo agent >data/db", "test ! -e worked || echo row >>data/db"),
        ("rm -r data; mv other data", "true"),
        ("true", "echo generated >data/db"),
    ],
)
async def test_an_ignored_file_comes_back_whoever_overwrote_it(play, project, runs, harm, check):
    commit(project, {".gitignore": "data\n"})
    write(project, {"data/db": MINE, "other/db": "other\n"})
    result = await play(f"{harm}; touch worked; {GREEN}", in_place=True, check=f"{check}; {REPLAY}")

    restore(runs, result.run, 0)

    assert (project / "data/db").read_text() == MINE


@pytest.mark.parametrize("work", ["mkdir data; cp {0}/db data", "mv {0} data"])
async def test_clean_keeps_an_agents_ignored_file_whatever_its_time(play, project, runs, tmp_path, work):
    commit(project, {".gitignore": "data\n"})
    write(tmp_path, {"elsewhere/db": MINE})
    check = f"test ! -e {tmp_path}/elsewhere || touch -c data/db; {REPLAY}"
    result = await play(work.format(tmp_path / "elsewhere"), check=check, max=1)

    assert (clean(runs, result.run).kept_in / "data/db").read_text() == MINE


def recovered(bundle, folder):
    """Every change in the bundle, fetched as the manual says."""
    git(make_repo(folder), "fetch", "-q", bundle, "refs/*:refs/recovered/*")
    return git(folder, "log", "--all", "-p", "-m")


@pytest.mark.parametrize(
    ("kind", "harm"),
    [
        (committed, "rm -rf lib"),
        (committed, "git -C lib reset -q --hard HEAD~"),
        (stashed, "git -C lib stash clear"),
    ],
)
async def test_a_run_in_place_keeps_the_commits_that_a_nested_repository_loses(
    play, project, typed, tmp_path, kind, harm
):
    kind(make_repo(project / "lib"))
    result = await play(f"{harm}; {GREEN}", in_place=True)

    said = typed("restore", "--iteration", "0", cwd=project).stdout

    (bundle,) = (note.rpartition(" ")[2] for note in result.notes if "lost commits" in note)
    assert bundle in said
    assert MINE.strip() in recovered(bundle, tmp_path / "new")


async def test_a_nested_repository_that_only_gains_commits_is_left_as_it_is(play, project):
    stashed(lib := make_repo(project / "lib"))

    result = await play(f"git -C lib commit -q --allow-empty -m more; {GREEN}", in_place=True)

    assert not any("lost commits" in note for note in result.notes)
    assert git(lib, "for-each-ref", "--format=%(refname)").split() == ["refs/heads/main", "refs/stash"]


async def test_clean_keeps_every_stash_of_a_nested_repository(play, runs, tmp_path):
    result = await play(GREEN)
    stashed(lib := make_repo(result.worktree.root / "lib"))
    write(lib, {"notes": "a later try\n"})
    git(lib, "stash")

    changes = recovered(clean(runs, result.run).kept_in / "lib.bundle", tmp_path / "new")

    assert (MINE.strip() in changes, "a later try" in changes) == (True, True)


@pytest.mark.parametrize(
    ("attribute", "setting", "content"),
    [("text=auto", "false", b"a\r\nb\r\n"), ("eol=crlf", "false", b"a\nb\n"), ("", "true", b"a\r\nb\n")],
)
async def test_a_restore_in_place_and_its_undoing_keep_line_ends(
    play, project, runs, attribute, setting, content
):
    git(project, "config", "core.autocrlf", setting)
    commit(project, {".gitattributes": f"notes {attribute}\n"})
    (file := project / "notes").write_bytes(content)
    result = await play(f"echo agent >notes; {GREEN}", in_place=True)

    restore(runs, result.run, 0)
    assert file.read_bytes() == content
    undo_restore(runs, result.run)
    assert file.read_bytes() == b"agent\n"


async def test_a_restore_makes_private_again_what_the_agent_opened_up(play, project, runs):
    modified(project)
    (project / "notes").chmod(0o600)
    result = await play(f"chmod 662 notes; echo agent >notes; {GREEN}", in_place=True)

    restore(runs, result.run, 0)

    assert (project / "notes").stat().st_mode & 0o777 == 0o600


async def test_undoing_a_restore_brings_back_the_ignored_file_that_it_replaced(play, project, runs):
    ignored(project)
    result = await play(f"echo agent >notes; {GREEN}", in_place=True)
    write(project, {"notes": "written since\n"})
    restore(runs, result.run, 0)

    undo_restore(runs, result.run)

    assert (project / "notes").read_text() == "written since\n"
