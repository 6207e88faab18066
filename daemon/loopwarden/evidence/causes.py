"""Finds the cause of a failure that no parser explains, from the forms that most programs share."""

import re

from loopwarden.evidence.logs import JobLog
from loopwarden.evidence.noise import TASK_MARK, denoise
from loopwarden.evidence.parsers import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    each,
    failures,
    first,
    gist,
    phrase,
    sections,
    short_path,
)
from loopwarden.evidence.parsers.unittest import exception_of

_MAX_READ = 200_000
_ERROR = re.compile(
    r"(?i:\b(?:error|fatal|panic|failure|exception)(?:\[\w+\]|\(\w+\))?(?::(?!:)|\]| -|!)"
    r"|\b(?:failed|cannot|could not|couldn't|can't|unable to|not found|no such|denied|refused|timed out"
    r"|segmentation fault|core dumped|aborted|killed|undefined reference|unrecognized|would reformat)\b)"
    r"|[a-z](?:Error|Exception)\b(?::|$| \[)|\b(?:ERROR|ERR!|FATAL|FAIL|CRITICAL)(?!\w)|\*\*\* |^E: "
    r"|^npm error|[✗✘✖❌]"
)
_HARMLESS = re.compile(
    r"(?i)^\W{0,12}(?:warn(?:ing)?|note|info|debug|help|hint|ok|pass(?:ed)?|checking|compiling|download\w*)\b"
    r"|^\s*(?:[$+✓✔]|at |File \")|\b0 (?:failed|errors?|failures?)\b|(?:failed|errors?|failures?): 0\b"
    r"|\.\.\. ok$"
)
# These lines say that something failed but not what, so they would make all failures look alike.
_GENERIC = re.compile(
    r"(?i)exit(?:ed with)?(?: code| status)+:? \d+\W*$|exited with \d|^g?make(?:\[\d+\])?: \*\*\* .*Error \d"
    r"|complete log of this run|re-run maven|full stack trace|for more information|\[Help \d\] http"
    r"|marked build as|aborted due to|\btask failed$|exited \(\d+\)$|^Failed: +\S+#|ELIFECYCLE|_RECURSIVE_"
    r"|^\S+: (?:exit -?\d+ \(|FAIL code|OK \(|FAIL ✖)|^evaluation failed"
    r"|^nox > |^npm (?:ERR!|error) (?:location|workspace)"
    r"|^\W*(?:error|build fail\w+|finished: \w+)\W*$|^npm (?:ERR!|error) *(?:$|code|errno|/|path|command|cwd)"
)
_FAILED_TEST = (
    r"[\t ]*(?:[✗✘✕×]|✖(?=.*\ds?m?s\)$)|\[ *FAIL(?:ED)? *\]|FAIL(?:ED)?:|FAIL ) *(?!\d+ |[\[(])(\S.{0,300})$"
    r"|(?:\[\w+\])?[\t -]*+(\S.{0,300}?) ++"
    r"(?:\.{2,} ?FAIL(?:ED)?|\*\*\* FAILED \*\*\*|\[FAIL(?:ED)?\]|\| FAIL \|)"
    r"| *\[junit\] Test (\S+) FAILED|(?:cucumber| ) \S+\.feature:\d+ +(?:# Scenario(?: Outline)?: )?(\S.*)"
)
_END_OF_TEST = r"\n\n|(?![\s\n])|.*(?:[✓✔√]|PASS)| +at \S"
_STRONG = re.compile(
    r"(?i:^\W{0,4}(?:error|fatal(?: error)?|panic)(?:\[\w+\])?[:\]]|: (?:command )?not found$"
    r"|segmentation fault|^npm err)"
    r"|^[\w.$]*[a-z](?:Error|Exception)(?::| \[)|^Exception in thread|make(?:\[\d+\])?: \*\*\* |^Killed$"
)
# A runner prints these when a test starts, and adds the result when it ends.
_STARTED_TEST = (
    r"(\S+\.py::\S+(?:\[.*\])?) (?!.*(?:PASSED|FAILED|SKIPPED|ERROR|XFAIL|XPASS))"
    r"|test (\S+) \.\.\. (?!ok|FAILED|ignored)|\w+ \(([\w.]+)\) \.\.\. (?!ok|FAIL|ERROR|skipped|expected)"
    r"|\[ RUN      \] (\S+)|=== RUN +(\S+)|(\S+\.py::\S+)$"
)
_ENDED_TEST = (
    r"\[ +(?:OK|FAILED) +\]| *--- (?:PASS|FAIL|SKIP)"
    r"|(?:ok|PASSED|FAILED)\b|.* (?:PASSED|\.\.\. ok|passed)\b"
)
_PYTHON_DIED = re.compile(r"Fatal Python error: .*|\+{5} Timeout \+{5}|Timeout \(\d+:\d\d:\d\d\)!")
_TEST_FRAME = r'  File "(?!.*/(?:_pytest|unittest)/)(.+)", line \d+,? in (test\w*)$'
_NOTABLE = (
    r"\W{0,6}(?:(?i:error|fatal(?: error)?|failures?|failed tests?|failed examples|offenses)[:\]]"
    r"|not ok |● |\d+\) \S)"
    r"|\s*[\w.$:]*[a-z](?:Error|Exception): |\S+\.\w+:\d+:(?:\d+:)? (?!(?i:warning|note))"
    r"|.{0,200}(?: FAILED$|\[FAIL|[✗✘✕✖] )"
)
_SANITIZER = r"(SUMMARY: \w+Sanitizer: .*)"
_HOOK = r"\S.*\.{3}Failed\n- hook id: (\S+)"
_DIFF = r"--- .+\n\+\+\+ (?:b/)?(\S+?)(?::after)?(?:\s.*)?$"
_FILE = r"(?:[A-Za-z]:)?[^\s:(\"]+\.[A-Za-z]\w{0,9}"
# A diagnostic has its file on its own line, in a heading above it, in a workflow command, or below it.
_LOCATED = (
    rf"({_FILE})(?::\d+(?::\d+)?:?|\(\d+,\d+\):) +(\S.*)|({_FILE}):?$(?=\n +\d+:\d+ )| +\d+:\d+ +(\S.*)"
    r"|::error (?=[^\n]*?file=([^,\n]+)).*?::(?:\S+:\d+:\d+: )?(.*?)(?:%0A(?:%0A)? +at .*)?$"
    rf"|(\S.*)\n +(?:-->|┌─|╭─\[) ?({_FILE}):\d+.*"
)
_MILD = re.compile(r"(?i)\W*(?:\w*warning|note|info|help|in (?!.*: \S))")
_COUNT = re.compile(r"(?i)^\W*(?:found )?\d+ (?:errors?|problems?|issues?)\b")
_TOTALS = re.compile(r"(?i)\d+ (?:passed|failed)|\((?:failures|errors)=\d")
_DETAIL_LINES = 8
_CONTEXT_LINES = 25
_PLACE = re.compile(r"(?m)^[│|\s]*(?:\d+(?::\d+)?[:|│\s]+)?")
# Quoted source has its line number in a margin, which moves whenever the file is edited above it.
_MARGIN = re.compile(r"(?m)^[> ]*\d+(?: *[│|┃]|\t) *")
# A line can state a cause without the word "error": it compares, lists a difference, or names a fault.
_STATEMENT = re.compile(
    r"(?i)\b(?:(?:un)?expect\w*|actual|got|want(?:ed)?|received|assert\w*|mismatch\w*|differs?|missing"
    r"|invalid|unknown|undefined|must|should|required|exceeds?|not)\b| [=!]==? |^[-+<>] ?[\w\"']"
    r"|\w\.[a-z]{1,4}:\d"
)
# These crash reports continue long after the line that names the crash.
_CRASH = re.compile(r"\n(?:SUMMARY: \w+Sanitizer: |  \+ Exception Group Traceback )")


def error_lines(text: str, job: JobLog) -> list[ParsedFailure]:
    """Return the step's lines that report an error, in order, each as a failure with no id."""
    at = text.find("\n", max(job.start, job.end - _MAX_READ))
    found = []
    for line in text[at + 1 : job.end].split("\n"):
        if _ERROR.search(line) and not _HARMLESS.search(line):
            found.append(ParsedFailure("", line.strip(), at))
        at += len(line) + 1
    return found


def ends_in_error(text: str, errors: list[ParsedFailure]) -> bool:
    """True if the last lines hold an unmistakable error. This decides when there is no exit code."""
    last = [line for line in text[-4000:].split("\n") if line.strip() and not line.lstrip().startswith("at ")]
    if _CRASH.search(text, max(0, len(text) - 6000)):
        return True
    ending = {line.strip() for line in last[-6:]}
    return any(error.message in ending and _STRONG.search(error.message) for error in errors[-6:])


def findings_of(text: str, job: JobLog, errors: list[ParsedFailure]) -> list[ParsedFailure]:
    """Return the most telling account of the failure that the step holds."""
    start, step = _step(text, job)
    specific = [error for error in errors if not _GENERIC.search(error.message)]
    found = _named_tests(step) or _failed_hooks(step)
    if not found and (raised := _traceback(text, job, specific)):
        return [raised]
    if not found:
        listed = _diagnostics(step) + _diffs(step)
        places = {start + finding.at for finding in listed}
        # A list is not the cause if the program went on, and then reported another error.
        since = min(places, default=0) if len(step) < 4000 else max(places, default=0)
        others = (e for e in specific if e.at > since and e.at not in places and not _COUNT.search(e.message))
        if listed and max(places) > job.end - 4000 and not any(others):
            found = listed
    for finding in found:
        finding.at += start
    if found and not any(finding.message for finding in found):
        # A bare list of names says nothing of the cause, so the error lines stand in for it.
        said = stated_causes(text, job)
        for finding in found:
            finding.message = said
    return found or _last_errors(text, job, specific) or _last_lines(text, job)


def listed_failures(text: str, job: JobLog) -> list[ParsedFailure]:
    """Return the failures of a tool that counted some, but listed them in a form that its parser lacks."""
    start, step = _step(text, job)
    return [ParsedFailure(f.id, f.message, start + f.at) for f in _named_tests(step) or _diagnostics(step)]


def stated_causes(text: str, job: JobLog) -> str:
    """Return the step's lines that say what went wrong, for failures that came with no message."""
    errors = [error.message for error in error_lines(text, job) if not _GENERIC.search(error.message)]
    lines = [*errors, *_statements(_lines_before(text, job.start, job.end))]
    return "\n".join(sorted({denoise(line) for line in lines[-200:] if not _TOTALS.search(line)}))


def notable_lines(text: str, job: JobLog) -> list[ParsedFailure]:
    """Return the step's lines that are most likely to hold its cause, for an excerpt."""
    start, step = _step(text, job)
    return [ParsedFailure("", "", start + line.start()) for line in each(_NOTABLE, step)]


def _step(text: str, job: JobLog) -> tuple[int, str]:
    """Return the end of the failed step, and where in the text that starts."""
    start = max(job.start, job.end - _MAX_READ)
    return start, text[start : job.end] + "\n"


def _last_errors(text: str, job: JobLog, errors: list[ParsedFailure]) -> list[ParsedFailure]:
    near = [error for error in errors if error.at > errors[-1].at - 3000]
    strong = [error for error in near if _STRONG.search(error.message)]
    chosen = (strong or near)[-5:]
    # A sanitizer's first line says only what kind of fault it found. Its summary says where.
    if summary := first(_SANITIZER, _step(text, job)[1]):
        return [ParsedFailure("error", summary[1], text.rfind(summary[0], 0, job.end))]
    lines = [line for error in chosen for line in (error.message, *_details(text, error.at, job.end))]
    if not chosen:
        return []
    # An error line is often only a verdict, such as "validation failed", on what stands around it.
    above = _lines_before(text, job.start, chosen[-1].at)[-_CONTEXT_LINES:]
    below = _lines_before(text, chosen[-1].at, min(job.end, chosen[-1].at + 2000))[1 : _DETAIL_LINES + 1]
    said = "\n".join(lines)
    around = {denoise(line) for line in _statements(above + below) if line not in said}
    return [ParsedFailure("error", "\n".join([said, *sorted(around)]), chosen[0].at)]


def _lines_before(text: str, start: int, end: int) -> list[str]:
    """Return the last whole lines before `end`, without rules, margins and wrappers' verdicts."""
    lines = text[max(start, end - 8000) : end].split("\n")[end - 8000 > start :]
    bare = (_MARGIN.sub("", line).strip() for line in lines if not line.startswith(TASK_MARK))
    return [line for line in bare if any(map(str.isalnum, line)) and not _GENERIC.search(line)]


def _statements(lines: list[str]) -> list[str]:
    # A plus sign starts a line of a diff, but also a shell's trace of a command.
    sign = "+" if any(re.match(r"-(?!-)", line) for line in lines) else ""
    return [line for line in lines if _STATEMENT.search(line) and not _HARMLESS.search(line.lstrip(sign))]


def _details(text: str, at: int, end: int) -> list[str]:
    """Return the lines that are boxed with an error or indented below it, since one heading fits many."""
    heading, *below = text[at + 1 : min(end, at + 3000)].split("\n")
    depth = len(heading) - len(heading.lstrip())
    kept = []
    for line in below:
        if line.strip() and "│" not in line[:8] and len(line) - len(line.lstrip()) <= depth:
            break
        if line.lstrip().startswith(("at ", "#0 ")) or _GENERIC.search(line) or _ERROR.search(line):
            break
        kept.append(line)
    return _PLACE.sub("", gist("\n".join(kept))).split("\n")[:_DETAIL_LINES] if any(kept) else []


def _last_lines(text: str, job: JobLog) -> list[ParsedFailure]:
    """The last lines may be a footer that every run shares, so the lines above them count too."""
    lines = _lines_before(text, job.start, job.end)
    last, above = lines[-5:], sorted({denoise(line) for line in lines[-5 - _CONTEXT_LINES : -5]})
    message = "\n".join([*last, "Earlier lines:", *above] if above else last)
    return [ParsedFailure("output", message, job.end)] if last else []


def crashed_test(text: str, job: JobLog) -> list[ParsedFailure]:
    """Name the test that was running when its process died or was stopped."""
    start, step = _step(text, job)
    if (died := _PYTHON_DIED.search(step)) and (frames := each(_TEST_FRAME, step[died.start() :])):
        name = f"{short_path(frames[0][1])}::{frames[0][2]}"
        return [ParsedFailure(name, died[0].strip("+ "), start + step.rfind("\n", 0, died.start()))]
    for started in each(_STARTED_TEST, step)[-1:]:
        after = step[started.end() :]
        if not first(_ENDED_TEST, after) and after.count("\n") < 100:
            signal = re.search(r"\bSIG[A-Z]+\b|Segmentation fault|Aborted|stack overflow", after)
            ending = f": {signal[0]}" if signal else ""
            name = next(filter(None, started.groups()))
            return [ParsedFailure(name, f"The run ended during this test{ending}", start + started.start())]
    return []


def _failed_hooks(step: str) -> list[ParsedFailure]:
    """Read pre-commit's hooks. A hook that rewrites files may name them only in the diff below."""
    end = r"\S.*\.{3}.*(?:Passed|Skipped)$|pre-commit hook\(s\) made"
    hooks = failures(_HOOK, step, end, message=_in_any_order)
    return hooks + _diffs(step) if hooks else []


def _in_any_order(body: str) -> str:
    """A hook works on its files side by side, so the order of its lines means nothing."""
    return "\n".join(sorted(line for line in gist(body).split("\n") if not line.startswith("@@ ")))


def _diffs(step: str) -> list[ParsedFailure]:
    """Read the diff that a formatter or `git diff --exit-code` prints, as one failure for each file."""
    return [
        ParsedFailure(
            f"{short_path(file[1])}:differs",
            _changes(body),
            file.start(),
        )
        for file, body in sections(_DIFF, step, until=r"[^-+@ \\\n]")
    ]


def _changes(diff: str) -> str:
    """Return the lines that were added or removed, without those that only moved."""
    lines = [line[1] for line in each(r"([-+] *\S.*)", diff[:MAX_MESSAGE_READ])]
    moved = {line[1:] for line in lines if line[0] == "+"} & {line[1:] for line in lines if line[0] == "-"}
    return gist("\n".join([line for line in lines if line[1:] not in moved] or lines))


def _diagnostics(step: str) -> list[ParsedFailure]:
    """Read lines that give a file, a place in it and a message. Warnings count only if there is no more."""
    found, heading = [], ""
    for line in each(_LOCATED, step):
        heading = line[3] or heading
        file = line[1] or line[5] or line[8] or heading
        said = " ".join((line[2] or line[4] or line[6] or line[7] or "").replace("%0A", "; ").split())
        if said.endswith(":"):
            said = " ".join([said, *_details(step, line.start(), len(step))])
        if file and said:
            found.append(ParsedFailure(f"{short_path(file)}:{phrase(said)}", said, line.start()))
    return [finding for finding in found if not _MILD.match(finding.message)] or found


def _named_tests(step: str) -> list[ParsedFailure]:
    """Find failed tests by the markers that most test runners and test scripts print."""
    return failures(
        _FAILED_TEST,
        step,
        _END_OF_TEST,
        message=lambda body: _MARGIN.sub("", gist(body)),
        name=lambda line: denoise(next(filter(None, line.groups()))).removesuffix(" (<duration>)"),
    )


def _traceback(text: str, job: JobLog, errors: list[ParsedFailure]) -> ParsedFailure | None:
    start = text.rfind("\nTraceback (most recent call last):", max(job.start, job.end - _MAX_READ), job.end)
    if start < 0:
        return None
    body = text[start : job.end]
    frames = each(r'  File "(.+)", line \d+(?:, in (.+))?', body)
    if not frames or sum(error.at > start + frames[-1].end() for error in errors) > 5:
        return None  # The program went on, and failed for another reason.
    message = "\n".join(line for line in exception_of(body).split("\n")[:3] if not _GENERIC.search(line))
    kind = re.match(r"[\w.]*", message)
    if kind and kind[0] == message.strip():
        # An exception with no message, such as a bare assert's, is told apart by the line that raised it.
        message = f"{kind[0]}\n" + body[frames[-1].end() :].strip().partition("\n")[0]
    where = short_path(frames[-1][1]).rpartition("/")[2]
    name = f"{where}:{kind[0] if kind and kind[0] else 'error'}"
    return ParsedFailure(name, message or exception_of(body), start + frames[-1].start())
