"""The internal modules of 0.1.0 still import, and lead to what does their job now."""

import ast
import os
import re
from importlib import import_module
from pathlib import Path

import pytest

from loopwarden._moved import MODULES, NAMES
from loopwarden.engine.documents import Collection
from tests.released.old_release import extract

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

REMOVED = Path(__file__).with_name("0.1.0-removed.md")


def resolves(module, name):
    return hasattr(import_module(f"loopwarden.{module}".rstrip(".")), name)


def test_an_old_name_gives_its_successor_with_a_warning():
    with pytest.warns(DeprecationWarning, match="Shelf is now loopwarden.engine.documents.Collection"):
        assert import_module("loopwarden.engine.shelf").Shelf is Collection


def test_a_name_that_never_existed_is_an_error():
    with pytest.raises(AttributeError, match="has no attribute 'Cupboard'"):
        import_module("loopwarden.engine.shelf").Cupboard  # noqa: B018


def test_importing_an_old_module_replaces_nothing_in_its_package():
    """Python stores an imported module in its package, under the module's last name."""
    for old in MODULES:
        package, _, name = f"loopwarden.{old}".rpartition(".")
        tree = ast.parse(Path(getattr(import_module(package), "__file__", os.devnull)).read_text())
        defined = [getattr(node, "name", None) for node in tree.body]
        imports = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module != package]
        assert name not in defined + [each.name for node in imports for each in node.names], old


def test_every_renamed_name_resolves():
    assert [key for key in NAMES if not resolves(*key.split(":"))] == []


def test_the_list_of_removed_names_holds_exactly_those_with_no_successor(tmp_path):
    if extract(tmp_path) is None:
        pytest.skip("git's history lacks release 0.1.0")
    package = tmp_path / "daemon" / "loopwarden"
    lost = {
        (module, node.name)
        for file in package.rglob("*.py")
        for module in [
            ".".join(file.relative_to(package).with_suffix("").parts).removesuffix("__init__").rstrip(".")
        ]
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and not node.name.startswith("_")
        and not resolves(module, node.name)
    }
    rows = re.findall(r"(?m)^([\w.]+): (\w+(?:, \w+)*)$", REMOVED.read_text())
    assert lost == {(module, name) for module, names in rows for name in names.split(", ")}
