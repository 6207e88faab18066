"""What a call's output says about repeating the call."""

import re

from loopwarden.evidence.noise import denoise
from loopwarden.evidence.text import mark
from loopwarden.model.facts import Tone

_ENDS = 800
_WORD = r"(?<!not )(?<!no )(?<![\w/.-])(?:{})(?![\w(/=-]|\.\w)"
_UNFINISHED_WORDS = (
    r"pending|queued|in[ _-]progress|still running|containercreating|try again later"
    r"|not (?:yet|ready|finished|done|complete\w*)"
)
_UNFINISHED = re.compile(_WORD.format(_UNFINISHED_WORDS))
# A program that has ended says these too, on its way, so they count only as the last word.
_UNDER_WAY = re.compile(
    _WORD.format(
        r"running|waiting|building|deploying|starting|processing|provisioning|initiali[sz]ing"
        r"|eta|\d\d?(?:\.\d+)?%"
    )
)
_STATE = re.compile(r"""(?:\b(?:status|state|phase)["']?\s*[:=]\s*["']?|\t)(?:running|waiting|building)\b""")
# What starts with plain letters is several times cheaper to search for.
_MAY_BE_A_STATUS = re.compile(rf"{_UNFINISHED_WORDS}|running|waiting|building")
_ALL_IS_WELL = re.compile(
    r"(?i)\b(?:ok|pass(?:e[sd])?|succe\w+|fixed|resolved|works|correct(?:ly)?|match(?:es)?|good|as expected"
    r"|built in|finished `"
    r"|no (?:errors?|issues?|bug)|not reproduc\w+)\b|[✓✔✅]"
)
_PASSES = re.compile(r"(?i)\b(?:ok|passe[sd]|all good|built in|finished `|compiled successfully)\b|[✓✔✅]")
_TROUBLE = re.compile(r"(?i)(?<!\b0 )(?<!no )\b(?:fail|error|not ok|wrong|mismatch)|[✗✘❌]")
_ERROR = re.compile(r"(?:ERROR|Error)\b(?: \w+){0,3}:")
_COMPLAINT = re.compile(r"(?i)error|usage|denied|no such|invalid|cannot|can't|not permitted|fatal")
_FOUND_NOTHING = re.compile(r"(?i)\W*(?:found )?(?:no|0) (?:match|result|file)\w*(?: found|\W*$| for)")
# Agents are told to end a script with this. It says only that the script reached its end.
_REACHED_THE_END = re.compile(r"(?im)^script (?:completed|finished|ran)\b.*")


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
    if _UNDER_WAY.search(last):
        return True
    return bool(_MAY_BE_A_STATUS.search(status) and (_UNFINISHED.search(status) or _STATE.search(status)))


def tone_of(output: str) -> Tone:
    """For output that no parser knows, and that reports no error."""
    shown = _REACHED_THE_END.sub("", output[-_ENDS:]).strip()
    if not shown:
        return "silent"
    if not _ALL_IS_WELL.search(shown):
        return "values"
    passes = _PASSES.search(shown.rpartition("\n")[2]) and not _TROUBLE.search(shown)
    return "passes" if passes else "mixed"


def is_error(output: str, *, flagged: bool, searches: bool) -> bool:
    """`flagged`: by its exit code, or the like. A search that finds nothing is flagged too."""
    if not flagged:
        return bool(_ERROR.match(output))
    return bool(_COMPLAINT.search(output, 0, _ENDS)) if searches else not _FOUND_NOTHING.match(output)
