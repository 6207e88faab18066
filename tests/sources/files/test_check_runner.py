import asyncio

import pytest

from loopwarden.workspace.versions import Versions
from tests.support.repos import commit, git, make_repo
from tests.support.waiting import eventually

SETTLE = 0.02


async def checks(watched, count):
    await eventually(lambda: len(watched.events("check")) >= count)
    return watched.events("check")


async def comes_to_rest(watched):
    """How many checks ran. That no more will can only be seen by waiting for longer than one would."""
    while True:
        count = len(watched.sent)
        await asyncio.sleep(10 * SETTLE)
        if len(watched.sent) == count:
            return len(watched.events("check"))


async def test_the_check_runs_when_edits_settle_and_a_pass_starts_a_new_episode(watch, repo):
    watched = await watch(repo, check="cat cart.py; grep -q 42 cart.py", settle=SETTLE)
    await watched.save("cart.py", "total = 41\n")
    (failed,) = await checks(watched, 1)
    assert (failed.result, failed.exit_code, failed.output) == ("fail", 1, "total = 41\n")
    await watched.save("cart.py", "total = 42\n")
    assert (await checks(watched, 2))[1].result == "pass"
    assert (await watched.loop()).episode.edits == {}


@pytest.mark.parametrize(
    ("check", "runs"),
    [
        ("echo run >> runs.log", 2),
        ("echo run > run-$$.log", 2),
        ("echo run >> generated.py", 2),
        ("echo run >> tracked.txt", 2),
    ],
)
async def test_what_the_check_writes_is_an_echo_and_does_not_keep_it_running(watch, repo, check, runs):
    commit(repo, {"tracked.txt": "x\n"})
    watched = await watch(repo, check=check, settle=SETTLE)
    await watched.save("cart.py", "total = 1\n")
    await checks(watched, runs)
    assert await comes_to_rest(watched) == runs
    await watched.save("cart.py", "total = 1 \n")
    await checks(watched, runs + 1)
    assert watched.edited() == ["cart.py", "cart.py"]
    assert len(watched.dismissed("echo")) == runs + 1


async def test_a_formatters_work_is_an_echo_and_is_checked_once_more(watch, repo):
    watched = await watch(repo, check="cat cart.py; echo 'total  =  1' > cart.py", settle=SETTLE)
    await watched.save("cart.py", "total = 1\n")
    assert (await checks(watched, 2))[1].output == "total  =  1\n"
    assert await comes_to_rest(watched) == 2
    assert (watched.edited(), len(watched.dismissed("echo"))) == (["cart.py"], 1)


@pytest.mark.parametrize("name", ["cart.py", "tax.py", "new.py", "schema.sql", "Makefile"])
async def test_a_save_during_the_check_is_an_edit_and_is_checked(watch, repo, name):
    check = f"touch ../began; until test -e ../go; do sleep 0.02; done; cat {name}"
    watched = await watch(repo, check=check, settle=SETTLE)
    await watched.save("cart.py", "total = 1\n")
    await eventually((repo.parent / "began").exists)
    (repo / name).write_text("saved = True\n")
    (repo.parent / "go").touch()
    assert (await checks(watched, 2))[1].output == "saved = True\n"
    assert watched.edited() == ["cart.py", name]


@pytest.mark.parametrize("check", ["echo more >> cart.py", "echo x > made-$$.py", "echo x > core.$$"])
async def test_a_check_whose_writes_look_like_saves_does_not_run_for_ever(watch, repo, check):
    watched = await watch(repo, check=check, settle=SETTLE)
    await watched.save("cart.py", "total = 1\n")
    await checks(watched, 4)
    assert await comes_to_rest(watched) == 4


async def test_a_check_that_hangs_fails_at_its_time_limit(watch, repo):
    watched = await watch(repo, check="sleep 600", settle=SETTLE, timeout="100ms")
    await watched.save("cart.py", "total = 1\n")
    (check,) = await checks(watched, 1)
    assert check.result == "fail"
    assert "timed out" in check.output


@pytest.mark.parametrize("kind", ["submodule", "clone"])
async def test_saves_in_an_inner_repository_count_with_the_check(watch, repo, tmp_path, kind):
    library = make_repo(tmp_path / "library", {"tax.py": "rate = 0\n"})
    verb = ("submodule", "add") if kind == "submodule" else ("clone",)
    git(repo, "-c", "protocol.file.allow=always", *verb, library, "lib")
    watched = await watch(repo, check="true", settle=SETTLE)
    edit = await watched.save("lib/tax.py", "rate = 1\n")
    assert (edit.loop, edit.old) == ((await checks(watched, 1))[0].loop, "rate = 0\n")


async def test_a_linked_worktree_inside_the_folder_keeps_its_own_loop(watch, repo):
    git(repo, "worktree", "add", "-b", "other", "other")
    watched = await watch(repo, check="true", settle=SETTLE)
    (repo / "other/cart.py").write_text("total = 1\n")
    (edit,) = await eventually(lambda: watched.events("edit"))
    assert (edit.path, edit.loop.endswith("/shop/other")) == ("cart.py", True)


async def test_a_save_does_not_overtake_a_check_whose_output_is_still_being_read(watch, repo, monkeypatch):
    reading, read = asyncio.Event(), asyncio.Event()

    async def slowly(function, *arguments):
        reading.set()
        await read.wait()
        return function(*arguments)

    monkeypatch.setattr("loopwarden.engine.engine.read_apart", slowly)
    watched = await watch(repo, check="seq 100000", settle=SETTLE)
    await watched.save("cart.py", "total = 1\n")
    await reading.wait()
    (repo / "tax.py").write_text("rate = 1\n")
    await eventually(lambda: watched.runtime.component(Versions).steps(watched.status().loop, "tax.py"))
    read.set()
    await checks(watched, 2)
    assert [event.type for event, _ in watched.sent] == ["edit", "check", "edit", "check"]
