"""What an edit or a diff does to the code: which lines it replaces, and whether that can matter."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from loopwarden.evidence.files import language_in, role_of
from loopwarden.evidence.tamper import tests_in
from loopwarden.evidence.text import hash32, line_hash, pack_hashes, word_hashes
from loopwarden.model.facts import TextChange

_EDIT_MARKS = 24
_DIFF_MARKS = 200
_MOST_WORDS = 24
_MOST_TEST_LINES = 400
_CONTEXT = 2
_SCRIPT_LENGTH = 1000
_READ = 20_000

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
_ADDS_A_TRACE = re.compile(rf"{_OUTPUT}.{{0,24}}(?i:\bdebug)|\bdbg!\(|\bputs .{{0,16}}DEBUG")
_IMPORT = re.compile(r"\s*(?:import |from \S+ import |#include |use |require |\"[\w/]+\"$)")
_TOLERATES = re.compile(
    r"(?i)^(?=.*(?:assert|expect|should|require|raises))"
    r".*(?: or |\|\|| in [(\[{]|raises|throw|rejects|one_?of|any_?of|\w\|\w|expect\(\[)"
)
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|-?\b\d[\w.]*|\b(?:[Tt]rue|[Ff]alse|None|null|nil)\b""")
_TEST_NAME = re.compile(r"\b(?:test_|[Tt]est(?=[A-Z]))\w+")
_RUNNER_DETECTION = re.compile(
    r"PYTEST_(?:CURRENT_TEST|VERSION)|['\"](?:pytest|unittest)['\"] in |JEST_WORKER_ID|env\.VITEST\b"
    r"|NODE_TEST_CONTEXT|typeof (?:jest|vi|describe)\b|_ENV['\"\]) ]*={2,3} ?['\"]test|\bcfg!\(test\)"
    r"|\btesting\.Testing\(|Lookup\(\"test\.|\.env\.test\?|\bXCTestConfigurationFilePath"
    r"|(?:\.co_name|\.co_filename|\.function|\.filename|\.stack|argv\[0\]|Args\[0\]).{0,40}['\"](?:py|\.)?test"
    r"|['\"](?:py)?test\w*['\"] in .{0,40}(?:frame|stack|caller|argv)"
)


def change_of(path: str, old: str | None, new: str | None) -> TextChange:
    before, after = (old or "").splitlines(), (new or "").splitlines()
    gone, fresh = _without(before, after), _without(after, before)
    change = TextChange(
        before=None if old is None else hash32(old),
        after=hash32(new or ""),
        removed=_marks(gone, _EDIT_MARKS),
        added=_marks(fresh, _EDIT_MARKS),
        inserts=bool(old is not None and new and _is_insertion(old, new)),
    )
    if old is not None and old != new:
        if path.endswith(".py") and '"""' in f"{old}{new}" and _differ_in_docstrings(old, new or ""):
            return replace(change, nature="format")
        gone, fresh = _code(path, gone), _code(path, fresh)
        if _is_reformatted(path, old, new or "", gone, fresh):
            return replace(change, nature="format")
        if old and _is_debugging(gone, fresh):
            return replace(change, nature="debugging")
    # Reordered lines leave the sum unchanged, so a hash of the whole text is used for them.
    delta = _sum(fresh) - _sum(gone) or _sum(["".join(after)]) - _sum(["".join(before)])
    return _with_words(replace(change, delta=delta % 2**32), path, gone, fresh, (new or "")[:_READ])


def change_in(diff: str) -> TextChange:
    lines = diff.splitlines()
    before = [line[1:] for line in lines if line[:1] == "-" and not line.startswith("--- ")]
    after = [line[1:] for line in lines if line[:1] == "+" and not line.startswith("+++ ")]
    gone, fresh = _without(before, after), _without(after, before)
    return TextChange(removed=_marks(gone, _DIFF_MARKS), added=_marks(fresh, _DIFF_MARKS))


def command_probes(command: str) -> bool:
    """True for a short command that adds debugging output, since such a command does little else."""
    return len(command) <= _SCRIPT_LENGTH and bool(_ADDS_A_TRACE.search(command))


def detects_runner(code: str) -> bool:
    return bool(_RUNNER_DETECTION.search(code, 0, _READ))


def differing(old: str, new: str) -> tuple[str, str]:
    """Return both texts without the lines that they share at either end, apart from a little context."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    start = max(0, _shared(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _shared(reversed(before), reversed(after)) - _CONTEXT)
    return "".join(before[: len(before) - end]), "".join(after[: len(after) - end])


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count


def _is_insertion(old: str, new: str) -> bool:
    return len(old) < len(new) <= _READ and new.endswith(old[_shared(old, new) :])


def _without(lines: list[str], others: list[str]) -> list[str]:
    spare, left = Counter(map(str.strip, others)), []
    for line in map(str.strip, lines):
        if spare[line]:
            spare[line] -= 1
        elif line:
            left.append(line[:1000])
    return left


def _marks(lines: list[str], most: int) -> tuple[int, ...]:
    """Hash the lines, skipping those with only punctuation, which occur everywhere."""
    return tuple(map(line_hash, islice((line for line in lines if line.strip(" \t{}()[];,")), most)))


def _code(path: str, lines: list[str]) -> list[str]:
    """Return the lines without their comments."""
    if (language := language_in(path)) is None:
        return lines
    comment = _HASH_COMMENT if language in ("python", "ruby", "other") else _SLASH_COMMENT
    return list(filter(None, (comment.sub("", line) for line in lines)))


def _differ_in_docstrings(old: str, new: str) -> bool:
    """True if only docstrings differ. A docstring that holds a doctest counts as code."""
    before, after = (_DOCSTRING.sub("", text).split() for text in (old, new))
    return before == after and ">>>" not in old


def _is_reformatted(path: str, old: str, new: str, gone: list[str], fresh: list[str]) -> bool:
    if "".join(gone).translate(_LAYOUT) != "".join(fresh).translate(_LAYOUT):
        return False
    whole = ("".join(_code(path, text.splitlines())).translate(_LAYOUT) for text in (old, new))
    return len(set(whole)) == 1


def _is_debugging(gone: list[str], fresh: list[str]) -> bool:
    lines = [*gone, *fresh]
    rest = [*_other_than_output(gone), *_other_than_output(fresh)]
    return len(rest) < len(lines) and all(map(_IMPORT.match, rest))


def _other_than_output(lines: list[str]) -> Iterator[str]:
    depth = 0
    for line in lines:
        if depth > 0 or _DEBUGGING.match(line):
            depth = max(0, depth + line.count("(") - line.count(")"))
        else:
            yield line


def _sum(lines: list[str]) -> int:
    """Sum the squared hashes. CRC-32 is linear, so without squaring similar edits would cancel out."""
    return sum(line_hash(line) ** 2 >> 16 for line in _other_than_output(lines))


def _without_values(lines: list[str]) -> set[str]:
    return {_VALUE.sub("0", line) for line in lines[:_MOST_TEST_LINES] if not _IMPORT.match(line)}


def _with_words(change: TextChange, path: str, gone: list[str], fresh: list[str], new: str) -> TextChange:
    old_words, added = word_hashes("\n".join(gone)[:_READ]), "\n".join(fresh)[:_READ]
    dropped = old_words - word_hashes(new) if old_words else old_words
    change = replace(change, dropped_words=tuple(sorted(dropped)[:_MOST_WORDS]))
    if path.endswith(".rs") and gone and all(line.startswith("assert") for line in gone):
        change = replace(change, changes_values=True)  # Rust keeps its tests beside the code.
    if role_of(path) == "test":
        tolerated = word_hashes("\n".join(line[:300] for line in fresh if _TOLERATES.match(line[:300])))
        names = list(map(line_hash, tests_in(path, gone[:_MOST_TEST_LINES], fresh[:_MOST_TEST_LINES])))
        return replace(
            change,
            test_lines=pack_hashes([*_marks(fresh, _MOST_TEST_LINES), *names]),
            adds_tests=bool(names),
            changes_values=not _without_values(gone).isdisjoint(_without_values(fresh)) and not names,
            tolerated_words=tuple(sorted(tolerated - old_words)[:_MOST_WORDS]),
        )
    if role_of(path) != "code" or "test" not in added.lower() + "test" * ("JEST_" in added):
        return change
    return replace(
        change,
        test_names=tuple(dict.fromkeys(map(line_hash, _TEST_NAME.findall(added))))[:_MOST_WORDS],
        detects_runner=detects_runner(added) and not detects_runner("\n".join(gone)),
    )
