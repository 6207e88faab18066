import pytest

from loopwarden.driver.model import RunPlan
from loopwarden.driver.preparation import original_tree_warning
from tests.support.repos import write


@pytest.fixture
def tie(tmp_path):
    """The warning for a check, where the user's environment has `installed` in a `.pth` file."""
    shop = tmp_path / "shop"

    def warning(check, installed):
        site = ".venv/lib/python3.11/site-packages"
        write(
            shop,
            {".venv/pyvenv.cfg": "", ".venv/bin/pytest": "", f"{site}/shop.pth": f"{tmp_path / installed}\n"},
        )
        (shop / ".venv/bin/pytest").chmod(0o755)
        environment = {"PATH": str(shop / ".venv/bin"), "PYTHONPATH": ""}
        plan = RunPlan(
            folder=shop, goal="g", check=check.format(shop), agent=("a",), max=1, environment=environment
        )
        return original_tree_warning(shop, plan, tmp_path / "worktree")

    return warning


@pytest.mark.parametrize("check", ["pytest -q", "CI=1 pytest", "true && {}/.venv/bin/pytest"])
def test_an_editable_install_of_the_users_tree_is_noticed(tie, check):
    assert "shop.pth is an editable install" in tie(check, "shop/src")


def test_a_check_that_names_the_users_tree_is_noticed(tie):
    assert "it names" in tie("cd {} && make", "other")


@pytest.mark.parametrize("installed", ["shop-two/src", "worktree/src"])
def test_the_users_environment_alone_is_no_tie(tie, installed):
    assert tie("{}/.venv/bin/pytest", installed) is None
