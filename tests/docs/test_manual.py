"""The manual's examples run, and its reference matches the code."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path
from typing import get_args

import click
import pytest

from loopwarden.cards.card import Card, CardStage
from loopwarden.cli.main import program
from loopwarden.model.events import BaseEvent, Event
from loopwarden.model.notices import Kind, Notice
from loopwarden.settings import Settings
from loopwarden.settings.section import Section
from loopwarden.web.app import make_app
from loopwarden.web.routes import ROUTES, Host
from loopwarden.workspace.repository_rules import RulesFile
from tests.docs import reference
from tests.support.transcripts import Claude, keep

ROOT = reference.DOCS.parent
PAGES = [ROOT / "README.md", *sorted(reference.DOCS.glob("*.md"))]


def blocks(*languages):
    return [
        pytest.param(textwrap.dedent(found[3]), id=f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for found in re.finditer(r"(?ms)^( *)```(\w+)\n(.*?)^\1```", text)
        if found[2] in languages
    ]


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_what_the_code_says(name):
    assert (reference.DOCS / name).read_text() == reference.current(name), "run `make reference`"


def test_every_setting_is_explained():
    assert [
        (title, key) for title, rows in reference.settings_tables() for key, _, words in rows if not words
    ] == []


def test_every_field_of_an_event_and_a_notice_is_listed():
    page = (reference.DOCS / "events.md").read_text()
    common = set(BaseEvent.__struct_fields__)
    for kind in get_args(Event):
        (fields,) = re.findall(rf"(?m)^\| [^|]*`{kind.__struct_config__.tag}`[^|]*\|([^|]*)\|[^|]*\|$", page)
        assert set(re.findall(r"`(\w+)`", fields)) == set(kind.__struct_fields__) - common, kind
    assert [name for name in (*common, *Notice.__struct_fields__, *Kind) if f"`{name}`" not in page] == []


def test_every_key_of_a_card_is_in_its_guide():
    page = (reference.DOCS / "loop-cards.md").read_text()
    kinds = [field.annotation for field in Card.model_fields.values()]
    tables = [Card, CardStage, *(kind for kind in kinds if kind in Section.__subclasses__())]
    keys = {key for table in tables for key in table.model_fields}
    assert "pilot_over" in keys
    assert {key for key in keys if not re.search(rf"`\[*{key}(\]*`| =)", page)} == set()


def test_the_readme_shows_what_audit_prints(home):
    shown = re.findall(r"(?ms)^```text\n(.*?)^```", (ROOT / "README.md").read_text())[0]
    keep(Claude(session="5b0c7a52-3d0e-4f55-9a41-7c2f1e9d6b10").false_claim(), home)
    command = [sys.executable, "-m", "loopwarden", "audit"]
    printed = subprocess.check_output(command, env=os.environ | {"TZ": "UTC", "COLUMNS": "110"}, text=True)
    assert printed.split()[: len(shown.split())] == shown.split()


async def test_every_route_that_the_manual_names_exists(make_runtime):
    routes = list(make_app(Host(make_runtime()), ROUTES).router.routes())
    named = {found for page in PAGES for found in re.findall(r"`(GET|POST) (/[\w/]*)", page.read_text())}

    def serves(route, method, path):
        info = route.resource.get_info()
        return route.method == method and (
            info.get("path") == path or ("pattern" in info and info["pattern"].fullmatch(path))
        )

    assert len(named) > 20
    assert [each for each in named if not any(serves(route, *each) for route in routes)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("text", blocks("toml"))
def test_settings_and_cards_load(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for key, file in re.findall(r'(\w+)_file = "([^"]+)"', text):
        (path := Path(file).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        assert path.absolute().is_relative_to(tmp_path.parent), (
            "an example's secret file must not be absolute"
        )
        path.write_text("redis://localhost" if key == "url" else "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0")
    model = RulesFile if "[[paths]]" in text else Settings
    assert model.model_validate(tomllib.loads(text))


@pytest.mark.parametrize("text", blocks("json"))
def test_json_parses(text):
    assert json.loads(text)


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_that_need_your_own_machine_are_at_least_well_formed(text):
    words = shlex.shlex(text.replace("\\\n", " ").replace("\n", "\n;"), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for command in "\0".join(words).replace("|", ";").replace("&&", ";").replace(">", ";").split("\0;"):
        args = command.strip("\0").split("\0")
        if "loopwarden" not in args[:2] or args[0] in ("cd", "git"):
            continue
        args, found = args[args.index("loopwarden") + 1 :], program
        while isinstance(found, click.Group) and (args or not found.invoke_without_command):
            found = found.get_command(click.Context(found), args.pop(0))
            assert found is not None, command
        found.make_parser(click.Context(found)).parse_args(args)


@pytest.mark.parametrize("text", blocks("console"))
def test_sessions_print_what_is_shown(text, tmp_path):
    """In what is shown, `...` stands for any text."""
    steps = re.findall(r"(?m)^\$ (.*(?:\n> .*)*)\n((?:(?!\$ ).*\n)*)", text)
    script = "\n".join(command.replace("\n> ", "\n") for command, _ in steps)
    (folder := tmp_path / "café shop").mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {
        "PATH": path,
        "LOOPWARDEN_AUTOSTART": "true",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    try:
        ran = subprocess.run(
            ["bash", "-c", f"exec 2>&1\n{script}"],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
    finally:
        subprocess.run(["loopwarden", "shutdown"], env=environment, check=True, capture_output=True)
    shown = "".join(output for _, output in steps)
    printed = "".join(line.rstrip() + "\n" for line in ran.stdout.splitlines())
    assert re.fullmatch(".*?".join(map(re.escape, shown.split("..."))), printed, re.DOTALL), printed
