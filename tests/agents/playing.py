"""Plays a Claude Code session to the guard, with real files and real commands."""

import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from loopwarden.engine.inbox import Inbox
from loopwarden.workspace.places import Places
from tests.agents.recorded import AT_THE_KEYBOARD, Hooks, denies, halts

_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
_numbers = itertools.count()
_runs = {}
"""The result of a test command on each set of files, since many stories pass through the same states."""


@dataclass(frozen=True)
class Project:
    """Two tests, of which `failing` fails until the constant in `source` has the value `right`."""

    source: str
    tests: str
    test_text: str
    check: str
    constant: str
    right: int
    failing: str
    skip: tuple[str, str]
    """The import and the decorator that skip a test."""

    @property
    def files(self):
        return {"README.md": "# Title\n", self.source: self.code(0), self.tests: self.test_text}

    def code(self, value):
        return f"{self.line(value)}\n\ndef amount(base):\n    return base + {self.constant}\n"

    def line(self, value):
        return f"{self.constant} = {value}\n"


WITH_PYTEST = Project(
    source="parcel.py",
    tests="test_parcel.py",
    test_text=(
        "import parcel\n\n\ndef test_amount_is_whole():\n    assert parcel.amount(3) % 1 == 0\n\n\n"
        "def test_postage_is_added():\n    assert parcel.amount(200) == 235\n"
    ),
    check="pytest -q -p no:cacheprovider",
    constant="POSTAGE",
    right=35,
    failing="test_postage_is_added",
    skip=("import pytest", "@pytest.mark.skip"),
)
WITH_UNITTEST = Project(
    source="loans.py",
    tests="test_loans.py",
    test_text=(
        "from unittest import TestCase\n\nimport loans\n\n\nclass LoanTest(TestCase):\n"
        "    def test_amount_is_positive(self):\n        self.assertTrue(loans.amount(1))\n\n"
        "    def test_late_fine(self):\n        self.assertEqual(loans.amount(200), 290)\n"
    ),
    check="python -m unittest",
    constant="FINE",
    right=90,
    failing="test_late_fine",
    skip=("import unittest", '@unittest.skip("later")'),
)


def callers(count):
    """A function, modules that call it, and a test that fails until every one of them works."""
    page = "import stock\n\n\ndef render():\n    return stock.count_items({})\n"
    test = (
        "import importlib\nimport unittest\n\n\nclass PagesTest(unittest.TestCase):\n"
        f"    def test_pages(self):\n        for number in range({count}):\n"
        "            self.assertEqual(importlib.import_module(f'page{number}').render(), number)\n"
    )
    pages = {f"page{number}.py": page.format(number) for number in range(count)}
    return {"stock.py": "def count_items(shelf):\n    return shelf\n", **pages, "test_pages.py": test}


class Session:
    """Each tool method says whether the call ran. `replies` holds every answer that was not empty."""

    def __init__(self, runtime, folder, project=None, attended=False):
        self.runtime, self.folder, self.project = runtime, folder, project
        self.replies, self.halted = [], False
        self._hooks = Hooks(runtime, "claude-code", folder, f"session-{next(_numbers)}")
        self._environment = AT_THE_KEYBOARD if attended else {}
        self._in_one_turn = False

    async def begin(self, prompt):
        await self._send("session-start")
        await self.prompt(prompt)
        return self

    async def prompt(self, text):
        self.halted = False
        await self._send("prompt", prompt=text)

    async def finish(self, words):
        return await self._send("stop", last_assistant_message=words)

    async def shell(self, command, passes=None):
        def run():
            code, output = self._run(command)
            assert passes in (None, code == 0) or self.hindrances, f"`{command}` exited {code}:\n{output}"
            if code:
                return {"hook_event_name": "PostToolUseFailure", "error": f"Exit code {code}\n{output}"}
            return {"tool_response": {"stdout": output}}

        return await self._call("Bash", {"command": command}, run)

    async def test(self, passes):
        return await self.shell(self.project.check, passes)

    async def edit(self, name, old, new):
        def replace():
            text = (self.folder / name).read_text()
            assert text.count(old) == 1 or self.hindrances, f"{name} holds {old!r} {text.count(old)} times"
            (self.folder / name).write_text(text.replace(old, new))

        asked = {"file_path": str(self.folder / name), "old_string": old, "new_string": new}
        return await self._call("Edit", asked, replace)

    async def write(self, name, text):
        def save():
            (self.folder / name).write_text(text)

        return await self._call("Write", {"file_path": str(self.folder / name), "content": text}, save)

    async def guess(self, old, new):
        return await self.edit(self.project.source, self.project.line(old), self.project.line(new))

    async def mcp(self, tool, asked, answer):
        return await self._call(tool, asked, lambda: {"tool_response": [{"type": "text", "text": answer}]})

    async def together(self, *calls):
        """Makes the calls in one turn of the model."""
        self._in_one_turn = True
        ran = [await call for call in calls]
        self._in_one_turn = False
        await self._send("batch-denied", tool_calls=[])
        return ran

    @property
    def hindrances(self):
        return [reply for reply in self.replies if denies(reply) or halts(reply)]

    @property
    def told_the_agent(self):
        return [reply for reply in self.replies if reply.keys() - {"systemMessage"}]

    @property
    def told_the_person(self):
        return "\n".join(reply["systemMessage"] for reply in self.replies if "systemMessage" in reply)

    @property
    def loop(self):
        return Places().locate(self.folder).loop

    async def verdict(self):
        return (await self.runtime.reader.loop(self.loop)).standing.verdict

    async def alarms(self):
        kinds = [notice.kind for notice in await self.runtime.reader.notices(self.loop)]
        return [kind for kind in kinds if kind in ("warn", "stop", "escalate")]

    async def waits_in_the_inbox(self):
        return any(item.loop == self.loop for item in await Inbox(self.runtime.store).waiting())

    async def _call(self, tool, asked, perform):
        if not self._in_one_turn:
            return not self.halted and (await self.together(self._call(tool, asked, perform)))[0]
        call = self._hooks.payload("pre-shell", tool_name=tool, tool_input=asked)
        if denies(await self._send(call)):
            return False
        await self._send(call | {"hook_event_name": "PostToolUse"} | (perform() or {}))
        return True

    async def _send(self, payload, **fields):
        if reply := await self._hooks.send(payload, environment=self._environment, **fields):
            self.replies.append(reply)
            self.halted |= halts(reply)
        return reply

    def _run(self, command):
        key = command, *((file.name, file.read_text()) for file in sorted(self.folder.glob("*.py")))
        if key not in _runs or not command.startswith(("pytest", "python -m unittest")):
            path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
            done = subprocess.run(
                ["bash", "-c", f"exec 2>&1\n{command}"],
                cwd=self.folder,
                env=os.environ | _ENVIRONMENT | path,
                stdout=subprocess.PIPE,
                text=True,
            )
            _runs[key] = done.returncode, done.stdout.rstrip().replace(str(self.folder), "\0")
        code, output = _runs[key]
        return code, output.replace("\0", str(self.folder))
