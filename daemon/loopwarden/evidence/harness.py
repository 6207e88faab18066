"""What an agent's harness, or loopwarden itself, adds to a call's own output."""

import re
from collections.abc import Iterator

import msgspec

_ADDED = re.compile(
    r"""<(system-reminder|hook_context|system_warning|loopwarden)\b[^<>]{0,200}>(?s:.{0,8000}?)</\1>
      | ^(?:\[?loopwarden\b[\]:]|(?:WARN|STOP|ESCALATE|RESOLVED|FAILURE|FEEDBACK)\ \ \S+\ \ \S)(?s:.*)
      | ^(?:Process\ Group\ PGID|Background\ PIDs|Wall\ time|Chunk\ ID|Original\ token\ count):.*
      | ^.{0,60}\b\d+\ (?:turns|steps|iterations|tokens)\ (?:left|remaining)\b.*
      | ^(?:OBSERVATION|Observation):\ ?
      | ^[(\[](?:Open\ file|Current\ (?:working\ )?directory|(?:Python|Jupyter)\ [\w ]{1,30}):\ .*[)\]]\r?$
      | ^\[(?:The\ command\ completed|Command(?:\ -?\d+)?\ finished)\ with\ exit\ code\ .*
      | ^bash-\$\ *$
      | ^Your\ command\ ran\ successfully\ and\ did\ not\ produce\ any\ output\.""",
    re.VERBOSE | re.MULTILINE,
)
# These cues are far cheaper to search for than the pattern. One-line additions stand at an end of the output.
_SIGNS = ("</system", "</hook_", "oopwarden", "WARN  ", "STOP  ", "ATE  ", "VED  ", "URE  ", "ACK  ")
_END_SIGNS = (
    *("PID", "PGID", "Wall time", "Chunk ID", " left", " remaining", "OBSERVATION:", "Observation:"),
    *("with exit code", "directory: ", "interpreter: ", "bash-$", "any output."),
)
_EXIT = re.compile(
    r"^\[(?:The command completed|Command(?: -?\d+)? finished) with exit code (\d{1,3})\b", re.MULTILINE
)
_REFUSAL = re.compile(
    r"^\W{0,2}(?:(?:ERROR|Error):\s+)?(?:Your proposed edit has introduced"
    r"|Your (?:changes have|edit was) (?i:not)|No replacement was performed|String to replace not found"
    r"|Failed to edit|apply_patch verification failed"
    r"|(?i:error: (?:patch failed|corrupt patch|no valid patches)|patch: \*{4} )|Hunk #\d+ FAILED)",
    re.MULTILINE,
)
_APPLIED = re.compile(r"Hunk #\d+ succeeded|^patching file .*(?:\n(?!Hunk)|\Z)", re.MULTILINE)
_SHOWN_FILE = re.compile(r"^\[File: (\S+) \(\d+ lines total", re.MULTILINE)
_LONGEST_ENVELOPE = 1_000_000
_HEAD = 400
_TAIL = 400


def own_output(output: str) -> str:
    """Remove what an agent's harness, or loopwarden itself, added to a call's output."""
    ends = output if len(output) <= _HEAD + _TAIL else output[:_HEAD] + output[-_TAIL:]
    if any(map(ends.__contains__, _END_SIGNS)) or any(map(output.__contains__, _SIGNS)):
        output = _ADDED.sub("", output)
    # Parsers depend on indentation, so the first line keeps its own.
    return output.rstrip().lstrip("\r\n")


def unwrapped(output: str) -> str:
    """Return the values of a JSON answer, one on each line. Any other output is returned unchanged."""
    if output[:1] not in ("{", "[") or len(output) > _LONGEST_ENVELOPE:
        return output
    try:
        return "\n".join(_values(msgspec.json.decode(output)))
    except (msgspec.DecodeError, RecursionError):
        return output


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)


def exit_code_in(output: str) -> int | None:
    """Find the exit code in the output, which is the only place where some harnesses give it."""
    told = _EXIT.findall(output, max(0, len(output) - _TAIL))
    return int(told[-1]) if told else None


def refuses_edit(output: str) -> bool:
    """True if an editor or a patch program says that it changed nothing."""
    return bool(_REFUSAL.search(output, 0, _HEAD)) and not _APPLIED.search(output)


def shown_file(output: str) -> str | None:
    """Find the edited file in the answer of an editor whose commands do not name it."""
    shown = _SHOWN_FILE.search(output, 0, 2000)
    return shown[1] if shown else None
