"""Finds failures in output that no parser knows: failed tests, a traceback, or else lines with an error."""

import re

from loopwarden.evidence.infrastructure import JobLog
from loopwarden.evidence.noise import denoise
from loopwarden.evidence.parsers.reading import ParsedFailure, each, gist, sections, short_path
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
    r"|marked build as|\btask failed$"
    r"|^\W*(?:error|build fail\w+|finished: \w+)\W*$|^npm (?:ERR!|error) *(?:$|code|errno|/|path|command|cwd)"
)
_FAILED_TEST = (
    r"[\t ]*(?:[✗✘✕×]|\[ *FAIL(?:ED)? *\]|FAIL(?:ED)?:|FAIL ) *(?!\d+ |\[)(\S.{0,300})$"
    r"|(?:\[\w+\])?[\t -]*+(\S.{0,300}?) (?:\.{2,} ?FAIL(?:ED)?|\*\*\* FAILED \*\*\*|\[FAIL(?:ED)?\])"
)
_STRONG = re.compile(
    r"(?i:^\W{0,4}(?:error|fatal|panic)(?:\[\w+\])?[:\]]|: (?:command )?not found$|segmentation fault"
    r"|^npm err)"
    r"|^[\w.$]*[a-z](?:Error|Exception)(?::| \[)|^Exception in thread|make(?:\[\d+\])?: \*\*\* |^Killed$"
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
    if named := _named_tests(text, job):
        return named
    specific = [error for error in errors if not _GENERIC.search(error.message)]
    if raised := _traceback(text, job, specific):
        return [raised]
    if specific:
        near = [error for error in specific if error.at > specific[-1].at - 3000]
        strong = [error for error in near if _STRONG.search(error.message)]
        chosen = (strong or near)[-5:]
        return [ParsedFailure("error", "\n".join(error.message for error in chosen), chosen[0].at)]
    lines = [line.strip() for line in text[max(job.start, job.end - 4000) : job.end].split("\n")]
    last = [line for line in lines if line and not _GENERIC.search(line)][-5:]
    return [ParsedFailure("output", "\n".join(last), job.end)] if last else []


def _named_tests(text: str, job: JobLog) -> list[ParsedFailure]:
    """Find failed tests by the markers that most test runners and test scripts print."""
    start = max(job.start, job.end - _MAX_READ)
    return [
        ParsedFailure(denoise(line[1] or line[2]), gist(body), start + line.start())
        for line, body in sections(
            _FAILED_TEST, text[start : job.end] + "\n", until=r"$|(?!\s)|.*(?:[✓✔√]|PASS)"
        )
    ]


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
    where = short_path(frames[-1][1]).rpartition("/")[2]
    at = start + frames[-1].start()
    return ParsedFailure(
        f"{where}:{kind[0] if kind and kind[0] else 'error'}", message or exception_of(body), at
    )
