import asyncio
import os
import shutil
import sys

import pytest

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.features import WatchSettings
from loopwarden.sources.files import Watches, hints
from loopwarden.workspace.contents import ABSENT, digest_of
from tests.sources.files.conftest import Watched
from tests.support.repos import git, make_repo, write
from tests.support.waiting import eventually

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify, or names that are not UTF-8")


@pytest.mark.parametrize("state", ["committed", "uncommitted", "plain folder", "crlf"])
async def test_a_save_is_an_edit_with_the_replaced_text_only(watch, tmp_path, state):
    text, end = "a = 1\nb = 2\nc = 3\nd = 4\n", "\r\n" if state == "crlf" else "\n"
    if state in ("committed", "crlf"):
        make_repo(tmp_path, {"cart.py": text, ".gitattributes": "* eol=crlf" if state == "crlf" else ""})
        (tmp_path / "cart.py").unlink()
        git(tmp_path, "restore", "cart.py")
    else:
        if state == "uncommitted":
            make_repo(tmp_path)
        write(tmp_path, {"cart.py": text})
    watched = await watch(tmp_path)
    edit = await watched.save("cart.py", "a = 1\nb = 20\nc = 3\nd = 40\n".replace("\n", end))
    assert (edit.old, edit.new) == (f"b = 2{end}d = 4{end}", f"b = 20{end}d = 40{end}")
    assert (edit.digest, edit.actor) == (digest_of(tmp_path / "cart.py"), "watcher")


async def test_saves_by_rename_keep_being_seen(watch, repo):
    watched = await watch(repo)
    for count in (1, 2, 3):
        (repo / "draft").write_text(f"total = {count}\n")
        (repo / "draft").replace(repo / "cart.py")
        await eventually(lambda count=count: watched.edited().count("cart.py") == count)
    assert watched.events("edit")[-1].old == "total = 2\n"


async def test_new_files_and_deletions_are_edits(watch, repo):
    watched = await watch(repo)
    assert (await watched.save("new.py", "x = 1\n")).old == ""
    (repo / "tax.py").unlink()
    await eventually(lambda: "tax.py" in watched.edited())
    deletion = watched.events("edit")[-1]
    assert (deletion.old, deletion.new, deletion.digest) == ("rate = 0\n", "", ABSENT)


async def test_a_touch_and_an_editors_files_count_for_nothing(watch, repo):
    watched = await watch(repo)
    (repo / "cart.py").touch()
    (repo / "tax.py").chmod(0o755)
    (repo / "tax.py").write_text("rate = 0\n")
    os.mkfifo(repo / "pipe")
    (repo / "loop").symlink_to(repo)
    leavings = [".cart.py.swp", "cart.py~", "4913", "#cart.py#", "cart.py___jb_tmp___", "cart.py.tmp.12.1700"]
    leavings += ["cart.py.bak", "cart.py.save", ".conform.12.cart.py", "flycheck_cart.py", "~$prices.xlsx"]
    write(repo, dict.fromkeys(leavings, "x"))
    await watched.caught_up()
    assert watched.edited() == []


async def test_files_in_new_nested_and_recreated_folders_are_seen(watch, repo):
    watched = await watch(repo)
    for count in (1, 2):
        shutil.rmtree(repo / "a", ignore_errors=True)
        write(repo, {"a/b/c/deep.py": f"x = {count}\n"})
        await eventually(lambda count=count: f"x = {count}\n" in [e.new for e in watched.events("edit")])
        assert (await watched.save("a/b/c/deep.py", "x = 0\n")).old == f"x = {count}\n"


async def test_a_missing_folder_is_reported_and_awaited_each_time(watch, tmp_path):
    root = tmp_path / "later"
    watched = await watch(root, wait=False)
    for count in (1, 2):
        await eventually(lambda: "does not exist" in watched.status().detail)
        assert not watched.runtime.health[f"watch:{root}"].vital
        root.mkdir()
        await eventually(lambda: watched.status().ready and watched.status().ok)
        await watched.save("a.py", f"x = {count}\n")
        shutil.rmtree(root)


async def test_a_root_that_is_recreated_at_once_is_still_watched(watch, tmp_path):
    write(tmp_path, {"root/a.py": "x = 0\n"})
    watched = await watch(tmp_path / "root")
    shutil.rmtree(watched.root)
    watched.root.mkdir()
    await watched.caught_up()
    await watched.save("a.py", "x = 1\n")


@linux
async def test_odd_names_are_printable_and_do_not_break_the_watch(watch, repo):
    watched = await watch(repo)
    names = [os.fsdecode(b"caf\xe9.py"), "two\nlines.py", "-größe *.py", os.fsdecode(b"d\xff/in.py")]
    write(repo, dict.fromkeys(names, "x = 1\n"))
    expected = {"caf\\xe9.py", "two\\x0alines.py", "-größe *.py", "d\\xff/in.py"}
    await eventually(lambda: set(watched.edited()) == expected)
    write(repo, {names[-1]: "x = 2\n"})
    await eventually(lambda: watched.edited().count("d\\xff/in.py") == 2)
    await watched.save("cart.py", "total = 1\n")


@linux
async def test_ignored_folders_and_the_state_folder_take_no_watches(watch, repo):
    write(repo, {".gitignore": "build/\n", "build/a/x": "", "node_modules/b/x": "", "src/x": "", "own/x": ""})
    watched = await watch(repo, state_dir=repo / "state", ignore=["own"])
    marks = "".join(_read(f"/proc/self/fdinfo/{name}") for name in os.listdir("/proc/self/fdinfo"))  # noqa: PTH208
    folders = ["src", "build", "build/a", "node_modules", "own", "state", ".git/objects"]
    assert [name for name in folders if f" ino:{(repo / name).stat().st_ino:x} " in marks] == ["src"]
    write(repo, {"build/a/x": "1", "state/x": "1"})
    await watched.caught_up()
    assert watched.edited() == []


def _read(path):
    try:
        with open(path) as file:  # noqa: PTH123
            return "".join(line for line in file if line.startswith("inotify"))
    except OSError:
        return ""


async def test_a_changed_gitignore_applies_at_once_and_invents_no_edits(watch, repo):
    write(repo, {".gitignore": "one/\n", "one/a.py": "x = 1\n", "two/b.py": "x = 1\n"})
    watched = await watch(repo)
    await watched.save(".gitignore", "two/\n")
    write(repo, {"two/b.py": "x = 2\n"})
    assert (await watched.save("one/a.py", "x = 2\n")).old == "x = 1\n"
    assert watched.edited() == [".gitignore", "one/a.py"]


async def test_a_watch_inside_another_reports_each_save_once(watch, repo):
    watched = await watch(repo.parent, others=[{"path": repo}])
    (repo / "cart.py").write_text("total = 1\n")
    await eventually(watched.edited)
    await watched.caught_up()
    assert watched.edited() == ["cart.py"]


async def test_at_the_inotify_limit_the_limit_is_named_and_files_are_polled(watch, repo, monkeypatch):
    def refuse(*_):
        raise OSError("OS file watch limit reached. about [...]")

    monkeypatch.setattr(hints, "RustNotify", refuse)
    watched = await watch(repo)
    assert "fs.inotify.max_user_watches" in watched.status().detail
    await watched.save("cart.py", "total = 1\n")


async def test_each_save_during_a_redis_outage_is_judged_afterwards(watch, repo, redis_server):
    watched = await watch(repo, redis={"url": redis_server.url})
    await watched.save("cart.py", "total = 1\n")
    redis_server.kill()
    for held, total in enumerate((2, 3, 4), 1):
        (repo / "cart.py").write_text(f"total = {total}\n")
        await eventually(lambda held=held: watched.runtime.engine.waiting == held)
    redis_server.start()
    await eventually(lambda: len(watched.edited()) == 4)
    assert [edit.new for edit in watched.events("edit")] == [f"total = {total}\n" for total in (1, 2, 3, 4)]
    assert (await watched.loop()).episode.edits == {"cart.py": 4}


def point(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


async def arrives_at(watched, folder):
    watches = watched.runtime.component(Watches)
    await eventually(
        lambda: [(each.path, each.ready) for each in watches.statuses()] == [(str(folder), True)]
    )


async def test_a_watch_follows_a_link_that_is_pointed_elsewhere(watch, tmp_path):
    old, new = (make_repo(tmp_path / name, {"cart.py": f"# {name}\n"}) for name in ("v1", "v2"))
    point(tmp_path / "current", old)
    watched = await watch(tmp_path / "current")
    await watched.save("before.py", "")
    point(tmp_path / "current", new)
    await arrives_at(watched, new)
    (old / "left.py").write_text("x = 1\n")
    await watched.save("after.py", "")
    await watched.caught_up()
    assert watched.edited() == ["before.py", "after.py"]


async def test_an_added_watch_follows_a_link_above_it_also_after_a_restart(make_runtime, tmp_path):
    for name in ("v1", "v2", "v3"):
        (tmp_path / name / "app").mkdir(parents=True)
    point(tmp_path / "current", "v1")
    app = tmp_path / "current" / "app"
    first = Watched(make_runtime(), app)
    await first.runtime.component(Watches).add(WatchSettings(path=app))
    point(tmp_path / "current", "v2")
    await arrives_at(first, tmp_path / "v2" / "app")
    await first.runtime.close()
    point(tmp_path / "current", "v3")
    second = Watched(Runtime(first.runtime.engine), app)
    await arrives_at(second, tmp_path / "v3" / "app")
    await second.runtime.component(Watches).remove(app)
    assert second.runtime.component(Watches).statuses() == []
    await second.runtime.close()


@pytest.mark.parametrize("how", ["git", "rm"])
async def test_deleting_a_nested_worktree_is_no_edit_but_deleting_one_of_its_files_is(watch, repo, how):
    nested = repo / "trees/other"
    git(repo, "worktree", "add", "-b", "other", nested)
    write(nested, {f"part{n % 10}/{n}.py": "x" for n in range(200)})
    watched = await watch(repo)
    (nested / "tax.py").unlink()
    await eventually(watched.edited)

    if how == "git":
        await asyncio.to_thread(git, repo, "worktree", "remove", "--force", nested)
    else:
        await asyncio.to_thread(shutil.rmtree, repo / "trees")
    await watched.caught_up()

    assert watched.edited() == ["tax.py"]


async def test_a_save_of_the_same_size_is_not_lost_when_git_cannot_give_the_old_text(
    watch, repo, monkeypatch
):
    await asyncio.sleep(0.05)  # A file that is newer than a clock's tick is not taken from git at all.
    watched = await watch(repo)
    monkeypatch.setattr("loopwarden.workspace.git.read_objects", lambda root, object_ids: {})

    assert (await watched.save("tax.py", "rate = 1\n")).path == "tax.py"


async def test_a_burst_of_saves_is_committed_in_small_batches_while_an_agent_works(
    watch, repo, tmp_path, monkeypatch
):
    monkeypatch.setattr("loopwarden.sources.files.reporting._SUBMIT_SECONDS", 600)
    watched, batches = await watch(repo), []
    with (engine := watched.runtime.engine).pacing.answering_a_hook():
        (burst := tmp_path / "burst").mkdir()
    for number in range(80):
        (burst / f"part{number:02}.py").write_text(f"part = {number}\n")
    with engine.observed_by(lambda decision, _: batches.append(len(decision.outcomes))):
        burst.rename(repo / "burst")
        await eventually(lambda: len(watched.edited()) == 80)
    assert watched.edited() == [f"burst/part{number:02}.py" for number in range(80)]
    assert batches == [16] * 5
