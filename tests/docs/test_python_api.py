"""The examples of the Python manual print what it shows, and it lists what is public."""

import re
import subprocess
import sys
from importlib import import_module

import pytest

from loopwarden.client import Client
from tests.docs.reference import DOCS

PAGE = (DOCS / "python-api.md").read_text()
ON_THE_PAGE = dict(re.findall(r"(?ms)^## ([^\n]+)\n(?:(?!^## ).)*?^```python\n(.*?)^```", PAGE))
LINKED = {file: (DOCS / file).read_text() for file in re.findall(r"\((examples/\w+\.py)\)", PAGE)}
EXAMPLES = ON_THE_PAGE | LINKED
MODULES = re.findall(
    r"`([\w.]+)`", " ".join(re.findall(r"(?m)^\|([^|]*)", PAGE.partition("## The public")[2]))
)


def test_no_example_is_left_out():
    assert len(ON_THE_PAGE) == PAGE.count("```python") > 0
    assert len(LINKED) == PAGE.count("](examples/") > 0


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_prints_what_is_shown(title, serve, tmp_path):
    code = EXAMPLES[title]
    environment = serve().env if "Client(" in code else None
    command = [sys.executable, "-W", "error::DeprecationWarning", "-c", code]
    ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    shown = re.findall(r"(?m)^# (.*)", code.partition("# It prints:\n")[2])
    assert shown
    assert (ran.stderr, ran.stdout.splitlines()) == ("", shown)


def test_every_method_of_the_client_is_listed():
    assert [name for name in vars(Client) if not name.startswith("_") and f"`{name}`" not in PAGE] == []


def test_each_name_that_a_release_offered_is_in_the_all_of_a_listed_module():
    lists = "".join(file.read_text() for file in (DOCS.parent / "tests" / "released").glob("*.txt"))
    promised = set(re.findall(r"(?m)^name ([\w.]+):(\w+)$", lists))
    offered = {(module, name) for module in MODULES for name in import_module(f"loopwarden.{module}").__all__}
    assert promised
    assert promised - offered == set()
