import pytest

from tests.support.repos import commit, git
from tests.support.waiting import eventually

TESTS = (
    "import cart\n\n\ndef test_total():\n    assert cart.total == 42\n\n\n"
    "def test_tax():\n    assert cart.tax == 7\n\n\ndef test_fee():\n    assert cart.fee == 1\n"
)
WITHOUT_TOTAL = TESTS.replace("def test_total():\n    assert cart.total == 42\n", "")
FAILS = "echo 'FAILED test_shop.py::test_total - assert 0 == 42'; echo '1 failed, 2 passed in 0.1s'; exit 1"


@pytest.fixture
async def red(watch, repo):
    commit(repo, {"test_shop.py": TESTS})
    watched = await watch(repo, check=FAILS, settle=0.02)
    await watched.save("cart.py", "total = 41\n")
    await eventually(lambda: watched.events("check"))
    return watched


async def tampered(watched):
    """A failing test that is gone counts as tampering once the check passes without it."""
    return any(change.weight != "note" for change in (await watched.loop()).ledger.changes)


async def test_a_renamed_file_is_one_edit_of_its_new_path(red, repo):
    git(repo, "mv", "test_shop.py", "test_cart.py")
    await eventually(lambda: "test_shop.py was moved to test_cart.py" in red.dismissed("ignored"))
    assert (red.edited(), await tampered(red)) == (["cart.py", "test_cart.py"], False)


@pytest.mark.parametrize("in_one_go", [True, False])
@pytest.mark.parametrize(
    ("text", "tampering"),
    [(TESTS.replace("import cart", "from shop import cart"), False), (WITHOUT_TOTAL, True)],
    ids=["another import", "without the failing test"],
)
async def test_a_file_that_is_moved_and_edited_is_judged_by_what_differs(
    red, repo, text, tampering, in_one_go
):
    if in_one_go:
        (repo / "test_cart.py").write_text(text)
    else:
        await red.save("test_cart.py", text)
    (repo / "test_shop.py").unlink()
    (edit,) = await eventually(lambda: [each for each in red.events("edit")[1:] if each.old])
    assert "test_tax" not in edit.old
    assert await tampered(red) == tampering


async def test_a_name_that_no_runner_picks_up_is_a_deletion(red, repo):
    git(repo, "mv", "test_shop.py", "shop_checks.py")
    await eventually(lambda: tampered(red))


async def test_a_large_folder_that_is_moved_loses_nothing(watch, repo):
    commit(repo, {f"a/test_{n}.py": f"def test_{n}():\n    assert f{n}()\n" for n in range(130)})
    watched = await watch(repo)
    (repo / "a").rename(repo / "b")
    await eventually(lambda: len(watched.dismissed("ignored")) == 130)
    assert "a/test_77.py was moved to b/test_77.py" in watched.dismissed("ignored")
    assert not any(edit.old for edit in watched.events("edit"))
