import os

import pytest

from loopwarden.errors import BadInput
from loopwarden.model.names import folder_name, short
from loopwarden.workspace.places import Places, path_named, printable_name, repository_of
from tests.support.repos import commit, git, make_repo


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "shop", branch="fix/cart", remote="git@github.com:acme/shop.git")


def test_a_path_that_is_gone_or_reached_by_a_link_has_its_worktrees_loop(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo)
    location = Places().locate(tmp_path / "link/gone/file.py")
    assert (short(location.loop), folder_name(location.loop).path) == ("shop@fix/cart", str(repo))
    assert location.relative(tmp_path / "link/gone/file.py") == "gone/file.py"
    assert location.relative("../outside") == str(repo.parent / "outside")


def test_a_linked_worktree_has_its_own_branch_and_the_shared_remotes(repo, tmp_path):
    git(repo, "worktree", "add", "-b", "lane", tmp_path / "lane")
    sha = commit(tmp_path / "lane", {"a": ""})
    git(repo, "pack-refs", "--all")
    location = Places().locate(tmp_path / "lane/a")
    assert (location.branch, location.head(), location.repositories()) == (
        "lane",
        sha,
        ["github.com/acme/shop"],
    )


def test_a_submodule_is_a_loop_of_its_own(repo, tmp_path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", make_repo(tmp_path / "library"), "lib")
    assert Places().locate(repo / "lib/cart.py").root == repo / "lib"


def test_a_rebase_keeps_its_branch_and_a_detached_head_has_none(repo):
    first = git(repo, "rev-parse", "HEAD")
    commit(repo, {"cart.py": "total = 1\n"})
    git(repo, "rebase", "--exec", "false", first, check=False)
    assert Places().locate(repo).branch == "fix/cart"
    git(repo, "rebase", "--abort")
    git(repo, "switch", "--detach", first)
    assert (Places().locate(repo).branch, Places().locate(repo).head()) == (None, first)


def test_outside_git_the_root_is_the_watch_then_the_callers_folder_then_the_files(tmp_path):
    places, file = Places(), tmp_path / "a/b/c/file.py"
    assert places.locate(file).root == places.locate(file, folder=tmp_path / "elsewhere").root == file.parent
    assert places.locate(file, folder=tmp_path / "a/b").root == tmp_path / "a/b"
    places.watched = {tmp_path / "a"}
    assert places.locate(file, folder=tmp_path / "a/b").root == tmp_path / "a"


def test_any_name_is_printable_and_leads_back_to_its_file():
    name = os.fsdecode(b"/caf\xe9/\x1b[2J\n")
    assert printable_name(name) == "/caf\\xe9/\\x1b[2J\\x0a"
    assert str(path_named(printable_name(name))) == name
    with pytest.raises(BadInput):
        Places().locate(path_named("/a\0b"))


@pytest.mark.parametrize(
    ("url", "repository"),
    [
        ("https://bot:secret@GitHub.com:443/acme/shop.git", "github.com/acme/shop"),
        ("http://127.0.0.1:3000/acme/shop/", "127.0.0.1:3000/acme/shop"),
        ("ssh://git@gitlab.com:2222/acme/team/shop.git", "gitlab.com/acme/team/shop"),
        ("example.com:acme/shop", "example.com/acme/shop"),
        ("ssh://git@ssh.github.com:443/Acme/Shop.git", "github.com/Acme/Shop"),
        ("ssh://git@altssh.gitlab.com:443/acme/team/shop.git", "gitlab.com/acme/team/shop"),
        ("/srv/git/shop.git", None),
        ("file:///srv/git/shop.git", None),
        ("https://example.com:port/acme/shop", None),
    ],
)
def test_a_remote_is_named_as_its_forge_names_it(url, repository):
    assert repository_of(url) == repository
