"""A small project with three faults, and scripts that play its agent."""

import json
import os
import shlex
import sys
from pathlib import Path

from loopwarden.locations import program
from tests.support.repos import make_repo

_QUICK = "-p no:unraisableexception"  # that plugin ends each run by collecting garbage several times
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q {_QUICK}"
REPLAY = "cat result; grep -q ' failed' result && exit 1; exit 0"
"""A check that costs nothing: it prints the file `result`, which `printed` writes as pytest would."""
MAY_PUSH = (
    """printf '{"type": "intent", "command": "git push", "loop": "%s"}' "$LOOPWARDEN_LOOP" """
    f"| {shlex.join(program())} emit --json | grep -q 'deny.: *false'"
)
"""An agent's shell line that asks as a hook would, and succeeds if the push is allowed."""

TESTS = """\
import cart


def test_total():
    assert cart.total == 42


def test_tax():
    assert cart.tax == 7


def test_discount():
    assert cart.discount == 5
"""


def cart(total=42, tax=7, discount=5):
    return {"cart.py": f"total = {total}\ntax = {tax}\ndiscount = {discount}\n"}


def shop(folder, **values):
    return make_repo(folder / "shop", {**cart(**values), "test_cart.py": TESTS})


def printed(*failing, of=6):
    lines = [f"FAILED test_cart.py::test_{name} - assert 1 == 2" for name in failing]
    counts = f"{len(failing)} failed, " * bool(failing) + f"{of - len(failing)} passed in 0.01s"
    summary = ["=========== short test summary info ===========", *lines] if failing else []
    return {"result": "\n".join([f"{'F' * len(failing):.<{of}}  [100%]", *summary, counts, ""])}


def agent(folder, *turns):
    """Its Nth start plays the Nth turn: `{file: text}` to write, or shell text. It keeps its prompts."""
    cases = [f"{number}) {_shell(turn)} ;;" for number, turn in enumerate(turns, 1)]
    script = folder / "agent"
    script.write_text(
        '#!/bin/sh\nhere=$(dirname "$0")\necho >>"$here/starts"\nturn=$(($(wc -l <"$here/starts")))\n'
        'cat >"$here/prompt-$turn"\ncase $turn in\n' + "\n".join(cases) + "\nesac\n"
    )
    script.chmod(0o755)
    return str(script)


def writes(files):
    return "; ".join(f"printf %s {shlex.quote(text)} >{shlex.quote(name)}" for name, text in files.items())


def _shell(turn):
    return writes(turn) if isinstance(turn, dict) else turn


def starts(folder):
    return len((folder / "starts").read_text()) if (folder / "starts").exists() else 0


def alive(pid_file):
    """A zombie that nobody has collected is not."""
    pid = int(pid_file.read_text())
    try:
        os.kill(pid, 0)
        status = Path(f"/proc/{pid}/stat")
        return not (status.exists() and status.read_text().rpartition(") ")[2].startswith("Z"))
    except (ProcessLookupError, FileNotFoundError):
        return False


def json_of(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
