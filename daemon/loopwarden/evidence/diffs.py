"""Reads a unified diff, with or without git's headers, and cuts one to size."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from loopwarden.evidence.text import plural
from loopwarden.text import composed

_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@ ?(.*)")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPED = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}
_GIT = "diff --git "
_NO_FILE = "/dev/null"
_GIT_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_PLAIN_START = re.compile(r"^(?=--- .*\n\+\+\+ )", re.MULTILINE)
# A diff treats a line that starts with a backslash as a remark, so a cut diff is still valid.
_MORE_LINES = re.compile(r"^\\ \[(\d{1,9}) more lines? of this file\]$", re.MULTILINE)
_MORE_FILES = re.compile(r"^\\ \[(\d{1,9}) more files?\]\n?\Z", re.MULTILINE)
_LEAST_SHARE = 400
_MOST_LINES_MATCHED = 1000


@dataclass(slots=True)
class Hunk:
    heading: str = ""
    """The declaration that the hunk lies under, as git guessed it."""
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


@dataclass(slots=True)
class FileDiff:
    """A created file has no old path, and a deleted one no new path."""

    old_path: str | None = None
    new_path: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""


def files_in(diff: str) -> list[str]:
    """Return the files that a diff touches, in order. A renamed file counts once, by its new name."""
    return list(dict.fromkeys(file.path for file in read_diff(diff) if file.path))


def edit_diff(path: str, old: str, new: str) -> str:
    """The diff of one edit. It holds only the text that it replaced, so the hunks have no line numbers."""
    before, after = old.splitlines(), new.splitlines()
    if len(before) + len(after) > _MOST_LINES_MATCHED:  # Matching lines can take quadratic time.
        body = ["@@", *(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        lines = list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]
        body = ["@@" if line.startswith("@@") else line for line in lines]
    return "\n".join([f"--- {path}", f"+++ {path}", *body, ""]) if body else ""


def cut_diff(diff: str, size: int, longest_file: int | None = None) -> str:
    """About `size` characters. The largest files give way first, so a small change stays whole.

    It says how many lines and files are left out, and the counts stay true when it is cut again.
    """
    longest_file = longest_file or size
    if len(diff) <= min(size, longest_file):
        return diff
    remark = _MORE_FILES.search(diff, max(0, len(diff) - 60))
    diff, more_files = (diff[: remark.start()], int(remark[1])) if remark else (diff, 0)
    files = list(filter(None, (_GIT_START if diff.startswith(_GIT) else _PLAIN_START).split(diff)))
    return _cut_files(files, size, longest_file, more_files)


def join_edits(edits: Sequence[tuple[str, str]], size: int) -> str:
    """Join edits, each a path and its diff. If they must be cut, the edits of a file count as one file."""
    if sum(len(diff) for _, diff in edits) <= size:
        return "".join(diff for _, diff in edits)
    files: dict[str, str] = {}
    for path, diff in edits:
        if path in files:
            files[path] += diff.removeprefix(f"--- {path}\n+++ {path}\n")
        elif diff:
            files[path] = diff
    return _cut_files(list(files.values()), size, size)


def _cut_files(files: list[str], size: int, longest_file: int, more_files: int = 0) -> str:
    shown = files[: max(1, size // _LEAST_SHARE)]
    while len(shown) < len(files) and sum(map(len, shown)) + len(files[len(shown)]) <= size:
        shown.append(files[len(shown)])
    room, share = size, size
    for left, length in zip(range(len(shown), 0, -1), sorted(map(len, shown)), strict=True):
        if length > (share := room // left):
            break
        room -= length
    more_files += len(files) - len(shown)
    text = "".join(_cut_file(file, min(share, longest_file)) for file in shown)
    return text + f"\\ [{plural(more_files, 'more file')}]\n" * bool(more_files)


def _cut_file(file: str, size: int) -> str:
    if len(file) <= size:
        return file
    end = file.rfind("\n", 0, size) + 1
    # A remark from an earlier cut is one line that stands for many.
    more = file[end:].rstrip("\n").count("\n") + 1 + sum(int(n) - 1 for n in _MORE_LINES.findall(file, end))
    return f"{file[:end]}\\ [{plural(more, 'more line')} of this file]\n"


def read_diff(diff: str) -> Iterator[FileDiff]:
    """Parse a diff. Line counts only tell headers from content, so a cut or hand-made diff is read too."""
    lines = diff.replace("\r\n", "\n").split("\n")
    file: FileDiff | None = None
    owed = 0
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        names_files = owed <= 0 and line.startswith("--- ") and following.startswith("+++ ")
        if line.startswith(_GIT) or (names_files and (file is None or file.hunks)):
            if file is not None:
                yield file
            file, owed = FileDiff(*_git_paths(line[len(_GIT) :])) if not names_files else FileDiff(), 0
        if file is None:
            continue
        if line.startswith("@@"):
            match = _HUNK.match(line)
            owed = int(match[1] or 1) + int(match[2] or 1) if match else 0
            file.hunks.append(Hunk(match[3] if match else ""))
        elif _MORE_LINES.match(line):
            owed = 0
        elif file.hunks:
            owed -= _take_content(file.hunks[-1], line)
        else:
            _take_header(file, line)
    if file is not None:
        yield file


def _take_content(hunk: Hunk, line: str) -> int:
    """Add the line to the hunk, and return on how many of its two sides the line counts."""
    sign, text = line[:1] or " ", line[1:]
    if sign in " -":
        hunk.old.append(text)
    if sign in " +":
        hunk.new.append(text)
    return (sign in " -") + (sign in " +")


def _take_header(file: FileDiff, line: str) -> None:
    if line.startswith("--- "):
        file.old_path = _path(line[4:], "a/")
    elif line.startswith("+++ "):
        file.new_path = _path(line[4:], "b/")
    elif line.startswith("rename from "):
        file.old_path = _path(line.removeprefix("rename from "))
    elif line.startswith(("rename to ", "copy to ")):
        file.new_path = _path(line.split(" ", 2)[2])
    elif line.startswith(("new file mode", "copy from ")):
        file.old_path = None
    elif line.startswith("deleted file mode"):
        file.new_path = None


def _git_paths(pair: str) -> tuple[str | None, str | None]:
    """Split the paths of a ``diff --git`` line. They are equal unless a ``rename`` header follows."""
    middle = len(pair) // 2
    return _path(pair[:middle], "a/"), _path(pair[middle + 1 :], "b/")


def _path(text: str, prefix: str = "") -> str | None:
    text = text.partition("\t")[0]
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = _ESCAPE.sub(_unescape, text[1:-1].encode(errors="replace")).decode(errors="replace")
    return None if text == _NO_FILE else composed(text.removeprefix(prefix))


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8)]) if len(code) == 3 else _ESCAPED.get(code, code)
