"""What an agent's harness, or loopwarden itself, adds to a call's own output."""

import re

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
_SIGNS = ("</", "oopwarden", "WARN  ", "STOP  ", "ATE  ", "VED  ", "URE  ", "ACK  ", "PID", "PGID")
_COUNTER_SIGNS = ("Wall time", "Chunk ID", " left", " remaining")
_FRAME = re.compile(r"exit code|directory: |interpreter: |bash-\$|any output\.")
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
_HEAD = 400
_TAIL = 400


def own_output(output: str) -> str:
    if (
        any(sign in output for sign in _SIGNS)
        or any(sign in output for sign in _COUNTER_SIGNS)
        or output.startswith(("OBSERVATION:", "Observation:"))
        or _FRAME.search(output, max(0, len(output) - 120))
    ):
        output = _ADDED.sub("", output)
    return output.strip()


def exit_code_in(output: str) -> int | None:
    """Some harnesses give it only in words, after the output."""
    told = _EXIT.findall(output, max(0, len(output) - _TAIL))
    return int(told[-1]) if told else None


def refuses_edit(output: str) -> bool:
    """An editor, or a patch program, says that it changed nothing."""
    return bool(_REFUSAL.search(output, 0, _HEAD)) and not _APPLIED.search(output)


def shown_file(output: str) -> str | None:
    """An editor that works on its open file names that file only in its answer."""
    shown = _SHOWN_FILE.search(output, 0, 2000)
    return shown[1] if shown else None
