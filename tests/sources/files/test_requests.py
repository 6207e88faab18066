from pathlib import Path

import pytest

from loopwarden.errors import BadInput
from loopwarden.model.events import Edit, Intent, Resume
from loopwarden.sources import files
from loopwarden.sources.files.requests import roll_back, track
from loopwarden.workspace.contents import LARGEST_KEPT
from loopwarden.workspace.places import Places
from loopwarden.workspace.versions import Versions
from tests.support.repos import commit, git, write
from tests.support.waiting import eventually

MINE = "# a person's uncommitted work\n"


@pytest.fixture
async def unwatched(make_runtime):
    runtime = make_runtime()
    runtime.provide(Places())
    files.start(runtime)
    return runtime


async def save_and_track(runtime, file, text):
    file.write_text(text)
    return await track(runtime, file, file.parent, None, None)


async def test_a_rollback_keeps_earlier_uncommitted_work_and_what_it_replaces(watch, repo):
    file = repo / "cart.py"
    file.write_text(f"{MINE}total = 0\n")
    file.chmod(0o750)
    watched = await watch(repo)
    await watched.loop_until_stopped(keeping=MINE)
    done = await roll_back(watched.runtime, file, repo)
    assert (file.read_text(), file.stat().st_mode & 0o777) == (f"{MINE}total = 0\n", 0o750)
    assert Path(done.kept).read_text() == f"{MINE}total = 8\n"
    assert (done.doubt, done.outcome.status, done.outcome.verdict) == (None, "counted", "ok")
    assert await eventually(lambda: watched.dismissed("echo")) == ["`loopwarden rollback` wrote cart.py"]
    assert len(watched.edited()) == 8


async def test_a_rollback_goes_back_to_this_episode_and_no_further(watch, repo):
    watched = await watch(repo)
    await watched.save("cart.py", "total = 1\n")
    await watched.runtime.engine.submit(Resume(loop=watched.status().loop, source="cli"))
    await watched.save("cart.py", "total = 2\n")
    await roll_back(watched.runtime, repo / "cart.py", repo)
    assert (repo / "cart.py").read_text() == "total = 1\n"


async def test_every_file_of_an_episode_can_be_rolled_back_in_turn(watch, repo):
    watched = await watch(repo)
    await watched.save("new.py", "x = 1\n")
    (repo / "tax.py").unlink()
    await watched.loop_until_stopped()
    for name in ("cart.py", "new.py", "tax.py"):
        await roll_back(watched.runtime, repo / name, repo)
    assert {file.name: file.read_text() for file in repo.glob("*.py")} == {
        "cart.py": "total = 0\n",
        "tax.py": "rate = 0\n",
    }


async def test_a_save_seen_by_track_and_the_watcher_counts_once_and_rolls_back_exactly(watch, repo):
    watched = await watch(repo)
    await save_and_track(watched.runtime, repo / "cart.py", "total = 1\n")
    await eventually(lambda: len(watched.edited()) == 2)
    assert (await watched.loop()).episode.edits == {"cart.py": 1}
    assert (await roll_back(watched.runtime, repo / "cart.py", repo)).doubt is None
    assert (repo / "cart.py").read_text() == "total = 0\n"


async def test_a_file_known_through_hooks_alone_rolls_back_exactly(unwatched, repo):
    file, versions = repo / "cart.py", unwatched.component(Versions)
    file.write_text(MINE)
    location = unwatched.component(Places).locate(file)
    for attempt in range(3):
        await versions.before_edit(location, file)
        file.write_text(f"total = {attempt}\n")
        seen = await versions.after_edit(location, file)
        await unwatched.engine.submit(
            Edit(loop=location.loop, path="cart.py", digest=seen.digest, time=seen.time)
        )
    assert (await roll_back(unwatched, file, repo)).doubt is None
    assert file.read_text() == MINE


@pytest.mark.parametrize(("mine", "restored"), [("", "total = 0\n"), (MINE, f"{MINE}total = 1\n")])
async def test_with_track_alone_the_doubt_is_stated_and_uncommitted_work_stays(
    unwatched, repo, mine, restored
):
    for attempt in (1, 2, 3):
        await save_and_track(unwatched, repo / "cart.py", f"{mine}total = {attempt}\n")
    assert "unknown" in (await roll_back(unwatched, repo / "cart.py", repo)).doubt
    assert (repo / "cart.py").read_text() == restored


async def test_with_nothing_to_go_back_to_the_file_is_left_alone(unwatched, repo):
    with pytest.raises(BadInput, match="no edit"):
        await roll_back(unwatched, repo / "cart.py", repo)
    await save_and_track(unwatched, repo / "large", "x" * (LARGEST_KEPT + 1))
    with pytest.raises(BadInput, match=r"no edit of cart\.py"):
        await roll_back(unwatched, repo / "cart.py", repo)
    with pytest.raises(BadInput, match="too large"):
        await roll_back(unwatched, repo / "large", repo)
    assert (repo / "large").stat().st_size == LARGEST_KEPT + 1


async def test_if_no_copy_can_be_kept_the_file_is_left_alone(unwatched, repo):
    for attempt in (1, 2):
        await save_and_track(unwatched, repo / "cart.py", f"total = {attempt}\n")
    (unwatched.settings.state_dir / "kept").write_text("in the way")
    with pytest.raises(BadInput, match="cannot roll back"):
        await roll_back(unwatched, repo / "cart.py", repo)
    assert (repo / "cart.py").read_text() == "total = 2\n"


def page(first="a", last="z"):
    return "\n".join([first, *"bcdefgh", last, ""])


@pytest.fixture(params=["hooks", "a watch"])
async def edit(request, make_runtime, watch, repo):
    """`await edit(text)` changes cart.py where loopwarden sees it, and None deletes it."""
    file = repo / "cart.py"
    file.chmod(0o750)
    commit(repo, {"cart.py": page()})
    git(repo, "switch", "-qc", "theirs")
    commit(repo, {"cart.py": page(last="theirs")})
    git(repo, "switch", "-q", "main")
    file.chmod(0o750)
    if watched := request.param == "a watch" and await watch(repo):
        runtime = watched.runtime
    else:
        runtime = make_runtime()
        runtime.provide(Places())
        files.start(runtime)
    versions, location = runtime.component(Versions), runtime.component(Places).locate(file)

    async def change(text):
        await (watched.caught_up() if watched else versions.before_edit(location, file))
        file.unlink() if text is None else file.write_text(text)
        if watched:
            return await watched.caught_up()
        seen = await versions.after_edit(location, file)
        event = Edit(loop=location.loop, path="cart.py", digest=seen.digest, time=seen.time)
        return await runtime.engine.submit(event)

    change.roll_back = lambda: roll_back(runtime, file, repo)
    return change


@pytest.mark.parametrize(
    "arrival", ["pull --autostash --ff-only . theirs", "pull --autostash --rebase . theirs"]
)
async def test_a_rollback_keeps_what_a_pull_brought_and_undoes_the_edits_around_it(edit, repo, arrival):
    await edit(page(first="try 1"))
    git(repo, *arrival.split())
    await edit(page(first="try 2", last="theirs"))
    done = await edit.roll_back()
    assert (repo / "cart.py").read_text() == page(last="theirs")
    assert "pull" in done.doubt


@pytest.mark.parametrize("how", ["--no-ff --no-commit", "--squash"])
async def test_a_rollback_keeps_a_merge_that_is_not_committed_yet(edit, repo, how):
    await edit(page(first="try 1"))
    await edit(page())
    git(repo, "merge", *how.split(), "theirs")
    await edit(page(first="try 2", last="theirs"))
    await edit.roll_back()
    assert (repo / "cart.py").read_text() == page(last="theirs")


async def test_a_rollback_undoes_no_commit(edit, repo):
    await edit(page(first="good"))
    git(repo, "commit", "-qam", "keep this")
    await edit(page(first="bad"))
    await edit.roll_back()
    assert (repo / "cart.py").read_text() == page(first="good")


async def test_where_a_commit_changed_the_same_lines_a_rollback_goes_back_to_that_commit(unwatched, repo):
    file, versions = repo / "cart.py", unwatched.component(Versions)
    location = unwatched.component(Places).locate(file)
    write(repo, {"cart.py": "total = 'mine'\n"})
    for total in (1, 2, 3):
        await versions.before_edit(location, file)
        await save_and_track(unwatched, file, f"total = {total}\n")
        if total == 1:
            git(repo, "commit", "-qam", "keep this")
            assert not (await roll_back(unwatched, file, repo)).changed
    assert "same lines" in (await roll_back(unwatched, file, repo)).doubt
    assert file.read_text() == "total = 1\n"


async def test_a_deleted_file_comes_back_with_its_mode(edit, repo):
    await edit(None)
    await edit.roll_back()
    assert ((repo / "cart.py").read_text(), (repo / "cart.py").stat().st_mode & 0o777) == (page(), 0o750)


async def test_two_unicode_spellings_of_a_path_are_one_file(watch, repo):
    on_disk, typed = "cafe\u0301.py", "caf\u00e9.py"
    commit(repo, {on_disk: "total = 0\n"})
    watched = await watch(repo)
    await watched.loop_until_stopped(on_disk)
    loop = watched.status().loop

    outcomes = await watched.runtime.engine.submit(
        *(Intent(loop=loop, path=each) for each in (on_disk, typed))
    )
    done = await roll_back(watched.runtime, repo / typed, repo)

    assert [each.deny for each in outcomes] == [True, True]
    assert (done.outcome.verdict, (repo / on_disk).read_text()) == ("ok", "total = 0\n")


@pytest.mark.parametrize("name", ["cart.py", "new.py"])
@pytest.mark.parametrize(
    "arrival",
    ["pull . theirs", "rebase theirs", "merge --no-ff --no-commit theirs", "reset --hard theirs"],
)
async def test_a_rollback_keeps_a_pull_that_the_watch_saw_as_one_with_the_edit(watch, repo, arrival, name):
    commit(repo, {"cart.py": page()})
    git(repo, "switch", "-qc", "theirs")
    commit(repo, {name: page(last="theirs")})
    git(repo, "switch", "-q", "main")
    watched = await watch(repo)

    git(repo, *arrival.split())  # this blocks the event loop, so the watch cannot look in between
    await watched.save(name, page(first="try 1", last="theirs"))
    await roll_back(watched.runtime, repo / name, repo)

    assert (repo / name).read_text() == page(last="theirs")


async def test_a_rollback_keeps_the_work_of_a_commit_that_was_taken_back(watch, repo):
    commit(repo, {"cart.py": MINE})
    watched = await watch(repo)

    git(repo, "reset", "HEAD~")
    await watched.save("cart.py", f"{MINE}total = 1\n")
    await roll_back(watched.runtime, repo / "cart.py", repo)

    assert (repo / "cart.py").read_text() == MINE
