"""Masks what differs between two runs of one command: terminal codes, times, addresses, temporary paths."""

import re

from loopwarden.evidence.screen import Replacement, Screen, Screened
from loopwarden.text import composed, unix_newlines

# Some log viewers spell the escape character as ^[.
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78M])?"
)
_SPELT_ESCAPES = re.compile(r"\^\[\[[0-9;]*[A-Za-z]")
_FOLDS = re.compile(r"(?:section_(?:start|end):\d+|travis_(?:fold|time):(?:start|end)):[^\r\n]{0,300}\r?")
_ISO = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?Z"
_SCRIPT = r"(?:test|build|lint|typecheck|check)(?::[\w-]{1,20})?"
_CLOCKS = rf"""
    (?:[^\t\n]{{1,200}}\t[^\t\n]{{1,200}}\t)?{_ISO}(?:\ \d\d[OE][ +]|\ |$)  # GitHub, Azure, GitLab
  | \[{_ISO}\]\ ? | \[\d\d:\d\d:\d\d\](?:[\ WEi]:)?\ ?                      # Jenkins, Buildkite, TeamCity
  | \d\d:\d\d:\d\d(?:\.\d{{3}})?\                                           # Jenkins' timestamper
  | \#\d+\ \d+\.\d+\                                                        # docker build
"""
_TASKS = rf"""
    \[{_SCRIPT}\](?:\ |$)                                                   # mise, concurrently
  | [\w.-]{{1,60}}[-_]\d\ +\|\                                              # docker compose
  | (?:[@\w/-]{{1,80}}:|[\w-]{{1,40}}/[\w/-]{{1,80}}\ ){_SCRIPT}:(?:\ |$)     # turbo, pnpm
"""
_LINE_PREFIX = Screened(rf"\n(?:{_CLOCKS}|{_TASKS}){{1,4}}", re.VERBOSE | re.MULTILINE)
_CLOCK_PREFIX = Screened(rf"\n(?:{_CLOCKS}){{1,4}}", re.VERBOSE | re.MULTILINE)
# A task runner gives away the label that it puts before a task's lines when the task starts or ends.
_TASK_LABEL = Screened(
    r"\n(?:(\S{1,120}:) cache (?:miss|hit|bypass)"  # turbo
    r"|([\w@.-]{1,60}/[\w./-]{1,120} [\w:-]{1,40})\$ "  # pnpm
    r"|(\S{1,120}:|\[[\w@/:. -]{1,80}\]) > \S+@\S+ \S"  # any runner, before npm's own banner
    r"|(\[[\w@/:. -]{1,80}\]) .{1,300} exited with code )"  # concurrently
)
_MAX_TASKS = 300
TASK_MARK = "»"
"""Starts the line above each task's output, which names the task, and stands alone below the last one."""


def plain(text: str) -> str:
    """Return the text as a person saw it: no colour codes, no CI timestamps, and only LF line endings."""
    return _LINE_PREFIX.sub("\n", "\n" + _without_terminal_codes(text))[1:]


def plain_by_task(text: str) -> str:
    """Like `plain`, but gathers the mixed lines of tasks that ran side by side, each under its name."""
    text = _CLOCK_PREFIX.sub("\n", "\n" + _without_terminal_codes(text))
    labels = {found[1] or found[3] or found[4] or f"{found[2]}:" for found in _TASK_LABEL.finditer(text)}
    if 0 < len(labels) <= _MAX_TASKS:
        tasks: dict[str, list[str]] = {label: [] for label in sorted(labels)}
        others: list[str] = []
        place = 0
        for line in text.split("\n"):
            words = line.split(" ", 2)
            label = words[0] if words[0] in tasks else " ".join(words[:2])
            if label in tasks:
                tasks[label].append(line[len(label) + 1 :])
                place = len(others)
            else:
                others.append(line)
        gathered = ["\n".join([f"{TASK_MARK} {label}", *lines]) for label, lines in tasks.items()]
        text = "\n".join([*others[: place or 1], *gathered, TASK_MARK, *others[place or 1 :]])
    return _LINE_PREFIX.sub("\n", text)[1:]


def without_colours(text: str) -> str:
    """Remove a terminal's escape codes, and nothing else."""
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def _without_terminal_codes(text: str) -> str:
    text = without_colours(text)
    if "^[[" in text:
        text = _SPELT_ESCAPES.sub("", text)
    # A log that joins several files holds their byte-order marks. Unicode is normalised, as edited paths are.
    text = composed(text.replace("\0", "").replace("\ufeff", ""))
    if "\r" in text:
        if "section_" in text or "travis_" in text:
            text = _FOLDS.sub("", text)
        text = unix_newlines(text.replace("\r\r\n", "\n"))
    return text


# These folders are the top of a checkout, whose name differs from one worktree or machine to the next.
_CHECKOUT_TOP = re.compile(
    r"""(?: /(?:home|Users|builds)/[^/]+ | /home/runner/work/[^/]+ | /__w/[^/]+ | /root | /tmp | /workspaces
          | /(?:home|Users)/[^/]+/(?:src|code|projects|repos|work)(?:/\w*\d)? | .*/\.?(?:worktrees|workspace)
        )?/[^/]+
      | .*/(?:checkout|repo)
      # A name with a digit or a hyphen is a branch's or a job's, unless it lies among the sources.
      | (?!(?:/[^/]+){3,}/(?:src|lib|app|tests?|packages|node_modules)/).*/(?=[^/]*[\d-])[^/]+""",
    re.VERBOSE,
)
_SOURCE_FOLDERS = ("src", "lib", "test", "tests")


def portable_path(path: str) -> str:
    """Cut an absolute path to its folder and name, or to its name if the folder is the checkout itself."""
    folders, _, name = path.rpartition("/")
    folder = folders.rpartition("/")[2]
    at_top = folder not in _SOURCE_FOLDERS and _CHECKOUT_TOP.fullmatch(folders)
    return name if at_top or not folder else f"{folder}/{name}"


_COMPARED_BEFORE = re.compile(
    r"(?:(?<!=)[=!]==?|\b(?:assert\w*|expected|received|actual|got|want|was|left|right|equal|be)\b:?"
    r"|\n\s*[-+] [\w\"': ]*)"
    r"\s*[\"'<(\[]?\Z",
    re.IGNORECASE,
)
_COMPARED_AFTER = re.compile(r"[\"'>)\]]?\s*(?:[=!]==?(?!=)|to (?:be|equal|deep))")
_FRACTION = re.compile(r":\d\d[.,]0*[1-9]")
_RANDOM_NAME = re.compile(r"^(?:tmp[.-]?\w{6,}|cc\w{6}|\.tmp\w+)|\d{4,}|(?<=[-.])(?=[a-z]*[A-Z\d])\w{6,}")
_UNIT = r"(?:[nuµm]?s|secs?|(?:milli)?seconds?|mins?|minutes?)\b"
_SPAN = rf"(?:\d+h ?)?(?:\d+m ?)?\d+(?:[.:,]\d+){{0,3}} ?{_UNIT}"
_NAME = r"[\w.@+~-]{1,120}"


def _unless_compared(mask: str) -> Replacement:
    """Mask a time or a hash unless an assertion compares it, in which case it is the failure itself."""

    def replace(found: re.Match[str]) -> str:
        before = "\n" * (found.start() < 40) + found.string[max(0, found.start() - 40) : found.start()]
        compared = _COMPARED_BEFORE.search(before) or _COMPARED_AFTER.match(found.string, found.end())
        # A time with a fraction of a second comes from a clock, so it is masked even in a comparison.
        return found[0] if compared and not _FRACTION.search(found[0]) else found.expand(mask)

    return replace


def _temporary(found: re.Match[str]) -> str:
    return "<tmp>/" + _RANDOM_NAME.sub("*", found["name"])


_PATH_START = r"(?:(?<![\w.>/-])|(?<=://))"
_TEMPORARY = (
    r"(?:(?:/private)?(?:(?:/var)?/tmp|/var/folders)|/home/runner/work/_temp"
    rf"|[A-Z]:\\Users\\{_NAME}\\AppData\\Local\\Temp)"
)
_SOURCE = r"\.(?:[cm]?[jt]sx?|py|rb|go|rs|java)(?![\w/-]|\.\w)"
_CHECKOUTS = r"/(?:home|Users|root|builds|__w|workspaces?|var/lib)/"
_DATE = (
    r"(?:\d{4}[-/]\d\d[-/]\d\d[T _]"
    r"|(?:[A-Z][a-z]{2},? )?(?:[A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2} \d{4}) )"
)
_CLOCK = r"(?<![\d:])\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d)?(?![\d:]\d)"
_TIMED = r"(\b(?:in|took|after|elapsed|time|duration|real|user|sys|waited|eta)[:=]?\s{1,12}|[(\[])"
_REQUEST = (
    r"""(\b(?:req(?:uest)?|trace|correlation)[-_ ]?id["']?[:= ]{1,3}["']?|\breq_|\brequest (?=\d{9}))"""
)
_NUMBERED = r"((?:\b(?:p?pid|tid|process|thread|goroutine|seed)|mock[^\n<>]{0,200} id)[:= #'-]{1,3}|\(node:)"
_LOOPBACK = r"((?:localhost|127\.0\.0\.1|0\.0\.0\.0|::1\]?)(?::|', )|\bport[ =:]{1,2})"
_EXTENSION = r"(\.(?!(?:com|org|net|io|dev|local|test):)[A-Za-z][a-z+]{0,5})"

_MASKS: tuple[tuple[str, Replacement], ...] = (
    (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
    (
        rf"{_PATH_START}{_TEMPORARY}[/\\](?:{_NAME}[/\\]){{0,30}}(?P<name>{_NAME})",
        _temporary,
    ),
    (
        rf"(?<![\w.>/:-])(?!/usr/|/opt/)(?:/{_NAME}){{2,30}}"
        rf'(?:\.\w{{1,5}}(?=:\d+(?![\d/])|", line )|{_SOURCE})',
        lambda path: f"<dir>/{portable_path(path[0])}",
    ),
    (rf"{_PATH_START}{_CHECKOUTS}(?:{_NAME}/){{2,30}}(?={_NAME}/[\w.@+~-])", "<dir>/"),
    (rf"\b{_DATE}?{_CLOCK}", _unless_compared("<time>")),
    (r"\b1[5-9]\d{8}(?:\d{3}|\.\d+)\b", _unless_compared("<time>")),
    (rf"(?i){_TIMED}{_SPAN}", _unless_compared(r"\1<duration>")),
    (rf"(?m)(?<![\w.])(?:\d+\.\d+ ?{_UNIT}|\d+ ?ms$)", _unless_compared("<duration>")),
    (r"(?<![\w.])\d+(?:\.\d+)? ?[kKMG]?i?B/s", "<rate>"),
    (r"(?<=at )0x[0-9a-fA-F]{6,16}\b|\b0x(?:0000)?[1-9a-fA-F][0-9a-fA-F]{8,11}\b", "<address>"),
    (r"@(?<=[\w;]@)[0-9a-f]{5,8}\b(?!\.\w)", "@<address>"),
    (
        r"\b(?=[a-f]{0,63}\d)(?=\d{0,63}[a-f])[0-9a-f]{12,64}\b",
        _unless_compared("<id>"),
    ),
    (rf"(?i){_REQUEST}(?=[\w:-]{{0,60}}\d)[\w:-]{{6,}}", r"\1<id>"),
    (rf"(?i){_NUMBERED}\d+", r"\1<n>"),
    (r"(\[|worker '?)gw\d+", r"\1gw<n>"),
    (r" m=\+\d+\.\d+", ""),  # Go prints a time with the age of its process.
    (r"(sh: line \d+: +)\d+ (?=[A-Z])", r"\1<n> "),
    (r"(?<!\S)==\d+==", "==<n>=="),
    (r"(thread '[^'\n]{0,300}') \(\d+\)", r"\1"),
    (rf"{_LOOPBACK}[3-6]\d{{4}}\b", r"\1<port>"),
    (rf"{_EXTENSION}:\d+(?::\d+)?(?![\w/]|\.\d)", r"\1:<line>"),
    (r"(\.[a-z]{1,4})\(\d+,\d+\)", r"\1:<line>"),
    (rf"{_EXTENSION} \d+:\d+(?![\w:])", r"\1:<line>"),
    (r"\bline \d+,? col(?:umn)? \d+(?: \(char \d+\))?", "line <line>"),
    (r"((?:[,:] ?|\b(?:at|on|near) |\.\w\w )line )\d+", r"\1<line>"),
    (r" \(\d+:\d+\)(?=$|[:\n])", " (<line>)"),
)
_PATTERNS = [Screened(pattern) for pattern, _ in _MASKS]
_SCREEN = Screen(_PATTERNS)


def denoise(text: str) -> str:
    """Mask what changes from run to run, but never a value under test. The function is idempotent."""
    text = plain(text)
    passing = _SCREEN.passing(text)
    for index, (_, replacement) in enumerate(_MASKS if passing else ()):
        if index in passing and (masked := _PATTERNS[index].compiled.sub(replacement, text)) != text:
            text, passing = masked, _SCREEN.passing(masked)
    return text
