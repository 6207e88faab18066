"""What a call's output says about repeating the call."""

import re

from loopwarden.evidence.noise import denoise
from loopwarden.evidence.text import mark

_ENDS = 800
# What a harness, or loopwarden itself, adds to a tool's own output.
_ADDED = re.compile(
    r"""<(system-reminder|hook_context|system_warning|loopwarden)\b[^<>]{0,200}>(?s:.{0,8000}?)</\1>
      | ^(?:\[?loopwarden\b[\]:]|(?:WARN|STOP|ESCALATE|RESOLVED|FAILURE|FEEDBACK)\ \ \S+\ \ \S)(?s:.*)
      | ^(?:Process\ Group\ PGID|Background\ PIDs|Wall\ time|Chunk\ ID|Original\ token\ count):.*
      | ^.{0,60}\b\d+\ (?:turns|steps|iterations|tokens)\ (?:left|remaining)\b.*""",
    re.VERBOSE | re.MULTILINE,
)
_ADDED_SIGNS = ("</", "oopwarden", "WARN  ", "STOP  ", "ATE  ", "VED  ", "URE  ", "ACK  ", "PID", "PGID")
_COUNTER_SIGNS = ("Wall time", "Chunk ID", " left", " remaining")
_WORD = r"(?<!not )(?<!no )(?<![\w/.-])(?:{})(?![\w(/=-]|\.\w)"
_UNFINISHED = re.compile(
    _WORD.format(
        r"pending|queued|in[ _-]progress|still running|containercreating|try again later"
        r"|not (?:yet|ready|finished|done|complete\w*)"
    )
)
# A program that has ended says these too, on its way, so they count only as the last word.
_UNDER_WAY = re.compile(
    _WORD.format(
        r"running|waiting|building|deploying|starting|processing|provisioning|initiali[sz]ing"
        r"|eta|\d\d?(?:\.\d+)?%"
    )
)
_STATE = re.compile(r"""(?:\b(?:status|state|phase)["']?\s*[:=]\s*["']?|\t)(?:running|waiting|building)\b""")


def own_output(output: str) -> str:
    if any(sign in output for sign in _ADDED_SIGNS) or any(sign in output for sign in _COUNTER_SIGNS):
        output = _ADDED.sub("", output)
    return output.strip()


def output_mark(output: str) -> int:
    """Masking noise is dear, so the middle of a long output only has its digits dropped."""
    if len(output) <= 2 * _ENDS:
        return mark(denoise(output)) if output else 0
    head, tail = output.find("\n", _ENDS // 2, _ENDS) + 1, output.rfind("\n", -_ENDS, -_ENDS // 2)
    head, tail = head or _ENDS, tail if tail > 0 else -_ENDS
    middle = output[head:tail].encode(errors="replace").translate(None, b"0123456789abcdef")
    return mark(denoise(output[:head] + output[tail:]) + middle.decode(errors="replace"))


def says_unfinished(output: str) -> bool:
    """A status is short; of a log, only the last line tells."""
    last = output[-200:].rpartition("\n")[2].lower()
    status = output.lower() if len(output) < 2000 and output.count("\n") < 20 else last
    if "traceback (most recent" in status:
        return False
    return bool(_UNDER_WAY.search(last) or _UNFINISHED.search(status) or _STATE.search(status))
