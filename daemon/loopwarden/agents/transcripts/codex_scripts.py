"""Finds the tool calls in a script of Codex's code mode, for rollouts that record only the script.

Nothing is run. A command or a patch is found if the script spells it out as a string.
"""

import re
from typing import NamedTuple

from loopwarden.agents.clients.formats import LooseJson

_TOKEN = re.compile(
    r"""//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+
    | (?:\b(?P<key>cmd|command|workdir|chars|session_id)["']?\s*:\s*|["'](?P<quoted>\w++)["']\s*:\s*)?
      (?P<raw>String\.raw)?
      (?P<value>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`(?:[^`\\]++|\\.)*+`|\d++)""",
    re.VERBOSE | re.DOTALL,
)
# A result can lie anywhere in what was printed, and Codex cuts long text with no regard for JSON.
_RESULT = re.compile(r'(\{"chunk_id":[^{}]{0,300}?)"output":\s*"((?:[^"\\]++|\\.)*+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\n": ""}


class ScriptCall(NamedTuple):
    name: str
    """`exec_command`, `write_stdin` or `apply_patch`. The arguments are those of a direct call."""
    arguments: dict[str, str]


class PrintedResult(NamedTuple):
    """The result of a command, as far as a script printed it."""

    output: str
    exit_code: int | None = None
    job: str = ""
    """The id by which the command can be polled, if it still runs."""


def calls_in(script: str) -> list[ScriptCall]:
    calls: list[ScriptCall] = []
    for token in _TOKEN.finditer(script):
        if not (value := token["value"]):
            continue
        key = token["key"] or token["quoted"]
        if not value.isdigit():
            value = value[1:-1] if token["raw"] else unescaped(value[1:-1])
        if value.lstrip().startswith("*** Begin Patch"):
            calls.append(ScriptCall("apply_patch", {"input": value}))
        elif key == "cmd" or (key == "command" and "tools.shell" in script):
            calls.append(ScriptCall("exec_command", {"cmd": value}))
        elif key == "session_id" and "tools.write_stdin" in script:
            calls.append(ScriptCall("write_stdin", {key: value}))
        elif key in ("workdir", "chars") and calls:
            calls[-1].arguments.setdefault(key, value)
    return calls


def results_in(parts: list[str]) -> list[PrintedResult]:
    """Read the results that a script printed. Each `text()` call makes one part, of JSON or plain text."""
    results = []
    for part in parts:
        whole = _RESULT.findall(part)
        found = [(LooseJson.parse(f'{head}"":0}}'.encode()), unescaped(output)) for head, output in whole]
        if not found and (own := LooseJson.parse(part.encode())).text_or_none("output") is not None:
            found = [(own, own.text("output"))]
        for about, output in found:
            code, job = about.integer("exit_code"), about.integer("session_id")
            results.append(PrintedResult(output, code, str(job) if code is None and job is not None else ""))
        if not found and part != "{}":  # a patch returns only `{}`
            results.append(PrintedResult(part))
    return results


def unescaped(literal: str) -> str:
    """Decode a JavaScript or JSON string that is given without quotes, and may be cut off anywhere."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1] or escape[2]
        return chr(int(code, 16)) if code else _CONTROLS.get(escape[3], escape[3])

    # JavaScript spells a character beyond the basic plane as two escapes.
    return _ESCAPE.sub(character, literal).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
