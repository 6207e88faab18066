"""The architecture page names real files, and its recipe for a rule works."""

import ast
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import loopwarden
from loopwarden.model.limits import RULE_NAMES
from tests.docs.reference import DOCS

PAGE = (DOCS / "architecture.md").read_text()
PACKAGE = Path(loopwarden.__file__).parent


def test_every_path_on_the_page_exists():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)) - {"rules/costly_turn.py"}
    assert len(named) > 30
    assert [
        path for path in named if not (PACKAGE / path).exists() and not (DOCS.parent / path).exists()
    ] == []


def test_the_example_rule_needs_only_its_file_and_its_name_in_the_table(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "loopwarden")
    (package / "rules/costly_turn.py").write_text(re.search(r"(?s)```python\n(.*?)```", PAGE)[1])
    limits = package / "model/limits.py"
    limits.write_text(limits.read_text().replace("RULE_NAMES = (", 'RULE_NAMES = ("costly-turn",'))
    events = '{"type": "turn", "loop": "shop", "cost": 49}\n{"type": "turn", "loop": "shop", "cost": 51}\n'
    command = [sys.executable, "-m", "loopwarden", "replay", "-"]
    replayed = subprocess.run(command, cwd=tmp_path, input=events, capture_output=True, text=True)
    assert "one turn cost 51" in replayed.stdout, replayed.stderr
    assert "cost 49" not in replayed.stdout


def test_the_manual_has_a_row_for_each_rule_and_no_other():
    manual = (DOCS / "rules.md").read_text() + (DOCS / "forge-rules.md").read_text()
    tables = "".join(re.findall(r"(?m)^\| Rule \|.*\n(?:\|.*\n)+", manual))
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|", tables)
    assert set(rows) == set(RULE_NAMES)


def test_no_two_classes_share_a_name_but_for_a_providers_own_shapes():
    files = [file for file in PACKAGE.rglob("*.py") if file.parent.name != "providers"]
    trees = [ast.parse(file.read_text()) for file in files]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
