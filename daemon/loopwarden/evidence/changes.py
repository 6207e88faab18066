"""Summarises an edit or a diff: which lines it replaces, and whether that can change behaviour."""

import operator
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, takewhile

from msgspec.structs import replace

from loopwarden.evidence.files import language_in, role_of
from loopwarden.evidence.screen import Screened
from loopwarden.evidence.tamper import tests_in
from loopwarden.evidence.text import hash32, line_hash, pack_hashes, word_hashes
from loopwarden.model.facts import TextChange

_MAX_EDIT_LINES = 24
_MAX_DIFF_LINES = 200
_MAX_WORDS = 24
_MAX_TEST_LINES = 400
_CONTEXT = 2
_SCRIPT_LENGTH = 1000
_MAX_READ = 20_000

_LAYOUT = str.maketrans("'", '"', " \t\r\n,;()")
_HASH_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$|^\s*#.*")
_SLASH_COMMENT = re.compile(r"(?:^|\s)//(?!go:).*|^\s*(?:\{?/\*.*|\*(?:[\s/].*)?)$")
_DOCSTRING = re.compile(r'(?s)(?:\A|(?<=:\n))[ \t]*r?""".{0,8000}?"""')
_OUTPUT = (
    r"(?:p?print\w*!?|e?println!|dbg!|console\.\w+|fmt\.F?[Pp]rint\w*|f?printf|var_dump|error_log|NSLog"
    r"|(?:\w+\.)?_?(?i:log\w*)\.(?i:debug|trace|info|print)\w*|\w+\.Logf?|System\.(?:out|err)\.print\w*"
    r"|(?:Console|Debug)\.Write\w*|(?:sys|process)\.std(?:err|out)\.write|breakpoint|IO\.inspect"
    r"|(?:\w+\.)+(?:set_trace|print_exc|print_stack))\("
)
_DEBUGGING = re.compile(rf"\s*(?:import \w+; ?)?(?:{_OUTPUT}|(?:puts|pp?|debugger)(?:;?$| [^=])|std::cerr)")
_ADDS_A_TRACE = Screened(rf"{_OUTPUT}.{{0,24}}(?i:\bdebug)|\bdbg!\(|\bputs .{{0,16}}DEBUG")
_IMPORT = re.compile(r"\s*(?:import |from \S+ import |#include |use |require |\"[\w/]+\"$)")
_TOLERATES = re.compile(
    r"(?i)^(?=.*(?:assert|expect|should|require|raises))"
    r".*(?: or |\|\|| in [(\[{]|raises|throw|rejects|one_?of|any_?of|\w\|\w|expect\(\[)"
)
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|-?\b\d[\w.]*|\b(?:[Tt]rue|[Ff]alse|None|null|nil)\b""")
_TEST_NAME = re.compile(r"\b(?:test_|[Tt]est(?=[A-Z]))\w+")
_RUNNER_DETECTION = Screened(
    r"PYTEST_(?:CURRENT_TEST|VERSION)|['\"](?:pytest|unittest)['\"] in |JEST_WORKER_ID|env\.VITEST\b"
    r"|NODE_TEST_CONTEXT|typeof (?:jest|vi|describe)\b|_ENV['\"\]) ]*={2,3} ?['\"]test|\bcfg!\(test\)"
    r"|\btesting\.Testing\(|Lookup\(\"test\.|\.env\.test\?|\bXCTestConfigurationFilePath"
    r"|(?:\.co_name|\.co_filename|\.function|\.filename|\.stack|argv\[0\]|Args\[0\]).{0,40}['\"](?:py|\.)?test"
    r"|['\"](?:py)?test\w*['\"] in .{0,40}(?:frame|stack|caller|argv)"
)


def change_of(path: str, old: str | None, new: str | None) -> TextChange:
    before, after = (old or "").splitlines(), (new or "").splitlines()
    removed, added = _without(before, after), _without(after, before)
    change = TextChange(
        before=None if old is None else hash32(old),
        after=hash32(new or ""),
        removed=_line_hashes(removed, _MAX_EDIT_LINES),
        added=_line_hashes(added, _MAX_EDIT_LINES),
        inserts=bool(old is not None and new and _is_insertion(old, new)),
    )
    if old is not None and old != new:
        if path.endswith(".py") and '"""' in f"{old}{new}" and _differ_in_docstrings(old, new or ""):
            return replace(change, nature="format")
        removed, added = _code(path, removed), _code(path, added)
        if _is_reformatted(path, old, new or "", removed, added):
            return replace(change, nature="format")
    taken, given = _other_than_output(removed), _other_than_output(added)
    if old and old != new and _is_debugging([*removed, *added], [*taken, *given]):
        return replace(change, nature="debugging")
    # Reordered lines leave the sum unchanged, so a hash of the whole text is used for them.
    delta = _hash_sum(given) - _hash_sum(taken)
    if not delta:
        was, now = (_hash_sum(_other_than_output(["".join(lines)])) for lines in (before, after))
        delta = now - was
    return _with_words(replace(change, delta=delta % 2**32), path, removed, added, (new or "")[:_MAX_READ])


def change_in(diff: str) -> TextChange:
    lines = diff.splitlines()
    before = [line[1:] for line in lines if line[:1] == "-" and not line.startswith("--- ")]
    after = [line[1:] for line in lines if line[:1] == "+" and not line.startswith("+++ ")]
    removed, added = _without(before, after), _without(after, before)
    return TextChange(
        removed=_line_hashes(removed, _MAX_DIFF_LINES), added=_line_hashes(added, _MAX_DIFF_LINES)
    )


def adds_debug_output(command: str) -> bool:
    """True for a short command that adds debugging output, since such a command does little else."""
    return len(command) <= _SCRIPT_LENGTH and bool(_ADDS_A_TRACE.search(command))


def detects_runner(code: str) -> bool:
    return bool(_RUNNER_DETECTION.search(code, 0, _MAX_READ))


def trim_shared_lines(old: str, new: str) -> tuple[str, str]:
    """Return both texts without the lines that they share at either end, apart from a little context."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    start = max(0, _shared(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _shared(reversed(before), reversed(after)) - _CONTEXT)
    return "".join(before[: len(before) - end]), "".join(after[: len(after) - end])


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    """Count the items that are equal at the start of both."""
    return sum(takewhile(bool, map(operator.eq, first, second)))


def _is_insertion(old: str, new: str) -> bool:
    return len(old) < len(new) <= _MAX_READ and new.endswith(old[_shared(old, new) :])


def _without(lines: list[str], others: list[str]) -> list[str]:
    spare, left = Counter(map(str.strip, others)), []
    for line in map(str.strip, lines):
        if spare.get(line):
            spare[line] -= 1
        elif line:
            left.append(line[:1000])
    return left


def _line_hashes(lines: list[str], most: int) -> tuple[int, ...]:
    """Hash the lines, skipping those with only punctuation, which occur everywhere."""
    return tuple(map(line_hash, islice((line for line in lines if line.strip(" \t{}()[];,")), most)))


def _code(path: str, lines: list[str]) -> list[str]:
    """Return the lines without their comments."""
    if (language := language_in(path)) is None:
        return lines
    if language in ("python", "ruby", "other"):
        bare = [_HASH_COMMENT.sub("", line) if "#" in line else line for line in lines]
    else:
        bare = [_SLASH_COMMENT.sub("", line) if "//" in line or "*" in line else line for line in lines]
    return list(filter(None, bare))


def _differ_in_docstrings(old: str, new: str) -> bool:
    """True if only docstrings differ. A docstring that holds a doctest counts as code."""
    before, after = (_DOCSTRING.sub("", text).split() for text in (old, new))
    return before == after and ">>>" not in old


def _is_reformatted(path: str, old: str, new: str, removed: list[str], added: list[str]) -> bool:
    if "".join(removed).translate(_LAYOUT) != "".join(added).translate(_LAYOUT):
        return False
    whole = ("".join(_code(path, text.splitlines())).translate(_LAYOUT) for text in (old, new))
    return len(set(whole)) == 1


def _is_debugging(lines: list[str], rest: list[str]) -> bool:
    """`rest` holds the changed lines that print nothing."""
    return len(rest) < len(lines) and all(map(_IMPORT.match, rest))


def _other_than_output(lines: list[str]) -> list[str]:
    depth, rest = 0, []
    for line in lines:
        if depth > 0 or _DEBUGGING.match(line):
            depth = max(0, depth + line.count("(") - line.count(")"))
        else:
            rest.append(line)
    return rest


def _hash_sum(lines: list[str]) -> int:
    """Sum the squared hashes. CRC-32 is linear, so without squaring similar edits would cancel out."""
    return sum([each * each >> 16 for each in map(line_hash, lines)])


def _without_values(lines: list[str]) -> set[str]:
    return {_VALUE.sub("0", line) for line in lines[:_MAX_TEST_LINES] if not _IMPORT.match(line)}


def _with_words(change: TextChange, path: str, removed: list[str], added: list[str], new: str) -> TextChange:
    old_words, added_text = word_hashes("\n".join(removed)[:_MAX_READ]), "\n".join(added)[:_MAX_READ]
    dropped = old_words - word_hashes(new) if old_words else old_words
    change = replace(change, dropped_words=tuple(sorted(dropped)[:_MAX_WORDS]))
    if path.endswith(".rs") and removed and all(line.startswith("assert") for line in removed):
        change = replace(change, changes_values=True)  # Rust keeps its tests beside the code.
    if role_of(path) == "test":
        tolerated = word_hashes("\n".join(line[:300] for line in added if _TOLERATES.match(line[:300])))
        names = list(map(line_hash, tests_in(path, removed[:_MAX_TEST_LINES], added[:_MAX_TEST_LINES])))
        return replace(
            change,
            test_lines=pack_hashes([*_line_hashes(added, _MAX_TEST_LINES), *names]),
            adds_tests=bool(names),
            changes_values=bool(removed and not names and _without_values(removed) & _without_values(added)),
            tolerated_words=tuple(sorted(tolerated - old_words)[:_MAX_WORDS]),
        )
    if role_of(path) != "code" or not ("test" in added_text.lower() or "JEST_" in added_text):
        return change
    return replace(
        change,
        test_names=tuple(dict.fromkeys(map(line_hash, _TEST_NAME.findall(added_text))))[:_MAX_WORDS],
        detects_runner=detects_runner(added_text) and not detects_runner("\n".join(removed)),
    )
