"""Reads the output of a command or a tool: what it shows, and whether repeating the call makes sense."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import filterfalse
from typing import Literal

import msgspec

from loopwarden.evidence.noise import denoise
from loopwarden.evidence.screen import Screen, Screened
from loopwarden.evidence.text import hash32, hash_lines, pack_hashes, word_set
from loopwarden.model.facts import Tone

_ADDED = Screened(
    r"""<(system-reminder|hook_context|system_warning|loopwarden)\b[^<>]{0,200}>(?s:.{0,8000}?)</\1>
      | ^\[?loopwarden\b[\]:](?s:.*)
      # A program may log a line like a notice's first, so only sentences and indented lines go with it.
      | ^(?:WARN|STOP|ESCALATE|RESOLVED|FAILURE|FEEDBACK)\ \ \S+\ \ \S.*
        (?:\n(?:(?:\ \ .*)?$|[A-Z][a-z]*\ [a-z].*[.:]$))*
      | ^(?:Process\ Group\ PGID|Background\ PIDs|Wall\ time|Chunk\ ID|Original\ token\ count):.*
      | ^.{0,60}\b\d+\ (?:turns|steps|iterations|tokens)\ (?:left|remaining)\b.*
      | ^(?:OBSERVATION|Observation):\ ?
      | ^[(\[](?:Open\ file|Current\ (?:working\ )?directory|(?:Python|Jupyter)\ [\w ]{1,30}):\ .*[)\]]\r?$
      | ^\[(?:The\ command\ completed|Command(?:\ -?\d+)?\ finished)\ with\ exit\ code\ .*
      | ^bash-\$\ *$
      | ^Your\ command\ ran\ successfully\ and\ did\ not\ produce\ any\ output\.""",
    re.VERBOSE | re.MULTILINE,
)
# An addition counts only with one of these cues. Those of one line stand at an end of the output.
_ADDED_CUES = ("</system", "</hook_", "oopwarden", "WARN  ", "STOP  ", "ATE  ", "VED  ", "URE  ", "ACK  ")
_ADDED_END_CUES = (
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
_END_LENGTH = 800
_WORD = r"(?<!not )(?<!no )(?<![\w/.-])(?:{})(?![\w(/=-]|\.\w)"
_UNFINISHED_WORDS = (
    r"pending|queued|in[ _-]progress|still running|containercreating|try again later"
    r"|not (?:yet|ready|finished|done|complete\w*|ended|exited)|process running"
)
_UNFINISHED = Screened(_WORD.format(_UNFINISHED_WORDS))
# A finished program may have printed these earlier, so they count only in the last line.
_UNDER_WAY = Screened(
    _WORD.format(
        r"running|waiting|building|deploying|starting|processing|provisioning|initiali[sz]ing"
        r"|eta|\d\d?(?:\.\d+)?%"
    )
)
_STATE = Screened(
    r"""(?:\b(?:status|state|phase)["']?\s*[:=]\s*["']?|\t)(?:running|waiting|building)\b|[a-z]_in_progress"""
    r"""|\b(?:done|finished|completed?|ready)["']?\s*[:=]\s*false"""
)
_OVER = Screened(
    r"""(?i)\b(?:status|state|phase)\W{1,4}(?:completed|exited|finished|failed|succeeded|killed)\b"""
    r"""|\b(?:no longer|not) running\b|\brunning\W{1,3}false|\bexited (?:\(|with )|<exit_code>"""
)
_LOOKS_FOR_A_PROCESS = re.compile(r"\b(?:ps -p|pgrep|kill -0|jobs)\b")
_WATCHES_A_JOB = Screened(r"(?i)\.(?:log|out)\b|terminal|process|job|\blogs\b")
_PAGING = re.compile(r"(?i)\blines? \d|\d (?:\w+ )?(?:lines|match|results?|hits)|offset\W{1,2}\d")
_NUMBER_LINE = re.compile(r"\n-?[\d.]+(?=\n)")
_MAY_BE_A_STATUS = Screen([_UNFINISHED, _UNDER_WAY, _STATE])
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
# Agents are often told to end a script with this line. It shows only that the script reached its end.
_REACHED_THE_END = re.compile(r"(?im)^script (?:completed|finished|ran)\b.*")
_CANCELLED = re.compile(
    r"(?i)\W*(?:<tool_use_error>)?(?:sibling tool call|(?:operation )?cancell?ed\b|"
    r"tool call (?:was )?skipped|(?:tool )?(?:call|execution) (?:was )?"
    r"(?:cancell?ed|aborted)|request interrupted|the user (?:doesn't want|rejected)|aborted by user)"
)
_COUNTER = Screened(
    r"(?i)\b(attempt|try|retry|retries|iteration|poll|call|request|round|elapsed|uptime)([ #:=]{1,3})\d+"
    r"|\b\d+(?= (?:second|minute|hour)s? ago)"
)
_LINE_NUMBER = re.compile(r"\n *+\d++[\t→|:]")
_DIGITS = re.compile(r"[0-9]{1,9}")
_MAX_LINES = 400
_WRAPPING_LINES = 3
_LOG = re.compile(r"\.(?:log|out|output|txt)\b|/tmp/")
_END_WORD = re.compile(
    r"(?i)\b(?:exited|completed|finished|terminated|killed|no (?:such )?(?:task|shell|process|job))\b"
)
_ACKNOWLEDGES = re.compile(r"(?i)\W*(?:ok|done|success\w*|true|\w+ed)\b[^\n]{0,120}\Z|\W*\Z")

ToolKind = Literal["wait", "act", "look"]
_TOOL_VERBS: dict[ToolKind, frozenset[str]] = {
    "wait": word_set("sleep wait poll output stdin"),
    "act": word_set(
        "press click scroll type fill key drag hover swipe tap move write update create send set add"
    ),
    "look": word_set("read grep glob search find list ls view open get fetch cat show query lsp"),
}
# One short output is denoised for several questions.
_denoised = lru_cache(maxsize=4)(denoise)


def own_output(output: str) -> str:
    """Remove what an agent's harness, or loopwarden itself, added to a call's output."""
    if _ADDED.may_match(output):
        ends = output if len(output) <= _HEAD + _TAIL else output[:_HEAD] + output[-_TAIL:]
        if any(map(ends.__contains__, _ADDED_END_CUES)) or any(map(output.__contains__, _ADDED_CUES)):
            output = _ADDED.compiled.sub("", output)
    # Parsers depend on indentation, so the first line keeps its own.
    return output.rstrip().lstrip("\r\n")


def json_values(output: str) -> str:
    """Return the values of a JSON answer, one on each line. Any other output is returned unchanged."""
    if output[:1] not in ("{", "[") or len(output) > _LONGEST_ENVELOPE:
        return output
    try:
        return "\n".join(_json_values(msgspec.json.decode(output)))
    except (msgspec.DecodeError, RecursionError):
        return output


def exit_code_in(output: str) -> int | None:
    """Find the exit code in the output, which is the only place where some harnesses give it."""
    codes = _EXIT.findall(output, max(0, len(output) - _TAIL))
    return int(codes[-1]) if codes else None


def refuses_edit(output: str) -> bool:
    """True if an editor or a patch program says that it changed nothing."""
    return bool(_REFUSAL.search(output, 0, _HEAD)) and not _APPLIED.search(output)


def shown_file(output: str) -> str | None:
    """Find the edited file in the answer of an editor whose commands do not name it."""
    shown = _SHOWN_FILE.search(output, 0, 2000)
    return shown[1] if shown else None


@lru_cache(maxsize=256)
def kind_of_tool(name: str) -> ToolKind | None:
    """Classify a tool by the verb in its name, such as ``BashOutput`` or ``mcp__browser__press_key``."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition("__")[2])}
    return next((kind for kind, verbs in _TOOL_VERBS.items() if verbs & words), None)


def names_a_log(call: str) -> bool:
    return bool(_LOG.search(call))


def says_job_is_over(output: str, *, any_wording: bool = False) -> bool:
    """True if a status says that a job has ended.

    A bare word such as "completed" counts only with ``any_wording``, since a log says that of its steps too.
    """
    if any_wording and _END_WORD.search(output, 0, 300):
        return True
    return len(output) < 2000 and bool(_OVER.search(output))


def finds_a_process(command: str, exit_code: int | None) -> bool:
    return exit_code == 0 and bool(_LOOKS_FOR_A_PROCESS.match(command))


def watches_a_job(call: str) -> bool:
    return bool(_WATCHES_A_JOB.search(call, 0, 300))


def without_line_numbers(output: str) -> str:
    return _LINE_NUMBER.sub("\n", f"\n{output}")[1:]


def without_wrapping(output: str) -> str:
    """Remove the header and footer lines that only describe an answer: counts, scores and timings."""
    lines = _NUMBER_LINE.sub("", f"\n{output[:200_000]}\n").split("\n")[1:-1]
    if len(lines) <= _WRAPPING_LINES:
        return output
    for at in (*range(_WRAPPING_LINES), *range(-_WRAPPING_LINES, 0)):
        lines[at] = "" if _PAGING.search(lines[at], 0, 300) else lines[at]
    return "\n".join(lines)


def acknowledges(output: str) -> bool:
    """True if the output only confirms an action, such as "Pressed PageDown"."""
    return bool(_ACKNOWLEDGES.match(output)) and not says_job_is_over(output, any_wording=True)


def is_cancelled(output: str) -> bool:
    """True if the client or the person cancelled the call, so that it never ran."""
    return bool(_CANCELLED.match(output))


def found_nothing(output: str) -> bool:
    return not output or (len(output) < 200 and bool(_FOUND_NOTHING.match(output)))


def lines_shown(output: str, call: str) -> bytes:
    """Return the packed hashes of the output's lines. Of a long output, the lowest serve as a sample."""
    if len(output) <= _END_LENGTH:
        output = stable_text(output)
    lines = set(map(str.strip, without_line_numbers(output[:200_000]).split("\n")))
    hashes = [each & 0xFFFF for each in hash_lines(filterfalse(call.__contains__, lines))]
    return pack_hashes(sorted(hashes)[:_MAX_LINES])


def error_hash(output: str, call: str) -> int:
    """Hash an error, leaving out the lines that quote the call, which differ from one try to the next."""
    lines = (line.strip(" \t^~") for line in output[-2 * _END_LENGTH :].split("\n"))
    own = (line for line in lines if line not in call and not _quotes(line, call))
    return hash32(stable_text("\n".join(own)))


@lru_cache(maxsize=4)
def stable_text(text: str) -> str:
    """Mask the noise in a text, and any counter that only numbers the tries."""
    return _COUNTER.sub(r"\1\2", _denoised(text))


def counter_in(output: str) -> tuple[int, int] | None:
    """For a short output with numbers, return the hash of the other text and the sum of the numbers."""
    if len(output) > _END_LENGTH or not (numbers := _DIGITS.findall(text := _denoised(output))):
        return None
    return hash32(_DIGITS.sub("", text)), sum(map(int, numbers))


def output_hash(output: str) -> int:
    """Hash an output without its noise. Masking is slow, so the middle of a long one only loses digits."""
    if len(output) <= 2 * _END_LENGTH:
        return hash32(stable_text(output)) if output else 0
    head = output.find("\n", _END_LENGTH // 2, _END_LENGTH) + 1 or _END_LENGTH
    tail = max(0, output.rfind("\n", -_END_LENGTH, -_END_LENGTH // 2)) or -_END_LENGTH
    middle = output[head:tail].encode(errors="replace").translate(None, b"0123456789abcdef")
    return hash32(stable_text(output[:head] + output[tail:]) + middle.decode(errors="replace"))


def says_unfinished(output: str) -> bool:
    """True if the output says that work is still running. Of a long log, only the last line is read."""
    last = output[-200:].rpartition("\n")[2].lower()
    status = output.lower() if len(output) < 2000 and output.count("\n") < 20 else last
    if not _MAY_BE_A_STATUS.passing(status) or "traceback (most recent" in status:
        return False
    if _UNDER_WAY.search(last) and not _OVER.search(last):
        return True
    return bool(_UNFINISHED.search(status) or _STATE.search(status))


def tone_of(output: str) -> Tone:
    """Rate an output that no parser knows, and that reports no error."""
    shown = _REACHED_THE_END.sub("", output[-_END_LENGTH:]).strip()
    if not shown:
        return "silent"
    if not _ALL_IS_WELL.search(shown):
        return "values"
    passes = _PASSES.search(shown.rpartition("\n")[2]) and not _TROUBLE.search(shown)
    return "passes" if passes else "mixed"


def is_error(output: str, *, flagged: bool, searches: bool) -> bool:
    """``flagged`` is true for a non-zero exit code or the like, which a search with no hits also gives."""
    if not flagged:
        return bool(_ERROR.match(output))
    return bool(_COMPLAINT.search(output, 0, _END_LENGTH)) if searches else not _FOUND_NOTHING.match(output)


def _json_values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _json_values(item)
    else:
        yield str(value)


def _quotes(line: str, call: str) -> bool:
    """True if the line is a label and a piece of the call, such as ``LINE 1: select …``."""
    label, _, rest = line.partition(": ")
    return len(label) < 12 < len(rest) and rest in call
