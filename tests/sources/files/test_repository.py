import asyncio
import os
import time

import pytest

from tests.support.repos import commit, git, write
from tests.support.waiting import eventually


async def run(repo, script):
    for command in script.split(";"):
        await asyncio.to_thread(git, repo, *command.split(), check=False)


@pytest.fixture
def branched(repo):
    git(repo, "switch", "-qc", "other")
    (repo / "tax.py").unlink()
    commit(repo, {"cart.py": "total = 100\n", "new/deep/file.py": "x = 1\n"})
    git(repo, "switch", "-q", "main")
    return repo


@pytest.mark.parametrize(
    "script", ["switch other", "checkout --detach other", "pull --ff-only . other", "reset --hard other"]
)
async def test_what_git_checks_out_counts_for_nothing(watch, branched, script):
    watched = await watch(branched)
    await run(branched, script)
    await watched.caught_up()
    assert watched.edited() == []
    await eventually(lambda: watched.dismissed("ignored"))
    assert (await watched.save("cart.py", "total = 1\n")).old == "total = 100\n"


@pytest.mark.parametrize("script", ["rebase other", "merge other", "merge --squash other"])
@pytest.mark.parametrize("ours", ["ours.py", "cart.py"], ids=["smooth", "conflict"])
async def test_a_rebase_or_a_merge_counts_for_nothing(watch, branched, script, ours):
    commit(branched, {ours: "total = 7\n"})
    watched = await watch(branched)
    await run(branched, script)
    await watched.caught_up()
    assert watched.edited() == []
    assert ":main:" in (await watched.save("cart.py", "total = 1\n")).loop


@pytest.mark.parametrize("back", ["pop", "apply"])
async def test_a_stash_counts_for_nothing_either_way(watch, repo, back):
    write(repo, {"cart.py": "total = 5\n", "notes.txt": "untracked\n"})
    watched = await watch(repo)
    for script in ("stash -u", f"stash {back}"):
        await run(repo, script)
        await watched.caught_up()
    assert watched.edited() == []
    assert (await watched.save("cart.py", "total = 6\n")).old == "total = 5\n"


LINES = "total = 0\n" + "".join(f"line = {number}\n" for number in range(9))


def age(repo):
    """As if git had last run an hour ago."""
    for path in (repo / ".git").rglob("*"):
        if path.name != "index":
            os.utime(path, (time.time() - 3600,) * 2)


@pytest.mark.parametrize(
    ("before", "script"),
    [
        ("stash -u", "stash apply -q"),
        ("stash -u; merge other", "stash apply"),
        ("stash; stash -u", "stash apply stash@{1}"),
        ("stash; stash -u", "stash pop stash@{1}"),
        ("status", "rebase --autostash other"),
        ("status", "switch --merge other"),
    ],
)
async def test_uncommitted_work_that_git_puts_back_counts_for_nothing(watch, repo, before, script):
    commit(repo, {"cart.py": LINES})
    git(repo, "switch", "-qc", "other")
    commit(repo, {"cart.py": LINES.replace("total = 0", "total = 100")})
    git(repo, "switch", "-q", "main")
    write(repo, {"cart.py": f"{LINES}mine = 1\n", "notes.txt": "untracked\n"})
    (repo / "tax.py").unlink()
    await run(repo, before)
    age(repo)
    watched = await watch(repo)
    await run(repo, script)
    await watched.caught_up()
    assert (repo / "cart.py").read_text().endswith("mine = 1\n")
    assert watched.edited() == []
    for name in ("cart.py", "notes.txt"):
        await watched.save(name, "saved = True\n")


@pytest.mark.parametrize("script", ["add cart.py", "commit -am quick", "switch -c new", "status"])
async def test_a_save_is_not_lost_to_a_git_command_just_after_it(watch, repo, script):
    watched = await watch(repo)
    (repo / "cart.py").write_text("total = 1\n")
    git(repo, *script.split())
    await watched.caught_up()
    assert watched.edited() == ["cart.py"]


async def test_a_commit_starts_a_new_episode(watch, repo):
    watched = await watch(repo)
    await watched.save("cart.py", "total = 1\n")
    sha = commit(repo, {})
    assert [each.sha for each in await eventually(lambda: watched.events("commit"))] == [sha]
    assert (await watched.loop()).episode.edits == {}


@pytest.mark.parametrize("script", ["restore cart.py", "checkout HEAD -- cart.py", "reset --hard"])
async def test_restoring_a_stopped_file_with_git_is_a_recovery(watch, repo, script):
    watched = await watch(repo)
    await watched.loop_until_stopped()
    await run(repo, script)
    (reset,) = await eventually(lambda: watched.events("reset"))
    assert (reset.how, reset.path) == ("rollback", "cart.py")
    assert (await watched.loop()).standing.verdict == "ok"


@pytest.mark.parametrize("script", ["restore tax.py", "stash"])
async def test_restoring_another_file_or_stashing_is_no_recovery(watch, repo, script):
    write(repo, {"tax.py": "rate = 1\n"})
    watched = await watch(repo)
    await watched.loop_until_stopped()
    await run(repo, script)
    await watched.caught_up()
    assert watched.events("reset") == []
    assert "tax.py" not in watched.edited()
