from pathlib import Path

import pytest

from loopwarden.sources.files.tree import Tree
from loopwarden.workspace.versions import Versions
from tests.support.repos import git, write

NAMES = [
    "a.py",
    "a.log",
    "keep.log",
    "out/a.py",
    "out/keep",
    "out/deep/b.py",
    "src/out/c.py",
    "src/d.log",
    "#x",
]


@pytest.mark.parametrize("below", ["", "src"])
@pytest.mark.parametrize(
    "rules",
    [
        {".gitignore": "\ufeff*.log\r\n!keep.log\r\n/out\r\n"},
        {".gitignore": "out/\n!out/keep\n"},
        {".gitignore": "out/*\n!out/keep\n"},
        {".gitignore": "out/**\n!out/keep\n"},
        {".gitignore": "*\n!*/\n!*.py\n"},
        {".gitignore": "*.log\n", "src/.gitignore": "!d.log\n/out\n"},
        {".gitignore": "!\n[z-a]\n\\\n\\#x\n**/deep\n"},
        {".git/info/exclude": "*.py\n", ".gitignore": "!a.py\n"},
    ],
)
def test_the_tree_holds_the_files_that_git_would(repo, tmp_path, rules, below):
    write(repo, dict.fromkeys([*NAMES, "out/forced.log"], "x") | rules)
    git(repo, "add", "--force", "out/forced.log")
    tree = Tree(repo / below, [], [], Versions(tmp_path / "state"))
    tree.scan()
    held = {Path(path, name) for path, folder in tree.folders.items() for name in folder.files}
    listed = git(repo / below, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    assert held == {repo / below / name for name in listed}
