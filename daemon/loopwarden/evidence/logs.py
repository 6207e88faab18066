"""Reads what any log shows without a tool's parser: where the work ended, an outage, and error lines.

An outage is a fault of the infrastructure: the network, the disk, the runner or billing. Blaming it wrongly
would exempt a real fault from every rule, so a sign counts only near the failure.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from loopwarden.evidence.noise import denoise
from loopwarden.evidence.parsers import ParsedFailure, each, failures, first, short_path
from loopwarden.evidence.parsers.unittest import exception_of

_FAILED = (
    r"##\[error\](?:Process completed with exit code|.* exited with code"
    r"|The (?:process|operation|job|runner) )"
    r"|Error: Process completed with exit code|ERROR: Job failed|Finished: (?:FAILURE|UNSTABLE|ABORTED)"
    r"|The command .* (?:failed and )?exited with [1-9]|Done\. Your build exited with [1-9]"
    r"|Your build has been stopped|No output has been received in|The job exceeded the maximum"
    r"|Exited with code (?:exit status )?[1-9]|Too long with no output|Build step .* marked build as failure"
    r"|(?:🚨 )?Error: The command exited with status|ERROR: script returned exit code"
    r"|Command exited with code [1-9]"
)
_SUCCEEDED = r"(?:Job succeeded|Finished: SUCCESS|Done\. Your build exited with 0\.) *$"
_CLEAN_UP = (
    r"Post job cleanup|Cleaning up (?:orphan processes|project directory|file based variables)"
    r"|Running after_script|Uploading artifacts for failed job"
)
_ENDING = 2000
# These errors end a job whatever else it printed. A full disk, for example, can show as a compile error.
_FATAL = (
    r"no space left on device|disk quota exceeded|not enough space on the disk|\benospc\b"
    r"|job failed \(system failure\)|runner has received a shutdown signal"
    r"|lost communication with the server|cannot connect to the docker daemon|error during connect"
    r"|signal: (?:9|killed)|oomkilled|killed signal terminated program|agent went offline"
    r"|channelclosedexception|agent was removed|execution took longer than"
    r"|exceeded the maximum (?:execution )?time|hudson\.remoting\.\w*(?:channel|request)|spending limit"
    r"|account payments have failed|billing issue|no more (?:ci|compute) minutes"
)
_NETWORK = (
    r"could ?n[o']t resolve (?:host|proxy)|temporary failure (?:in name resolution|resolving)|no such host"
    r"|name or service not known|nodename nor servname|unknownhostexception|failed to lookup address"
    r"|\b(?:enotfound|eai_again|econnrefused|econnreset|etimedout|esockettimedout|ehostunreach"
    r"|enetunreach)\b|connection (?:refused|reset|timed out|closed by)|network is unreachable"
    r"|no route to host|socket hang up|(?:could ?n[o']t|failed to|unable to|can't) connect to"
    r"|tls handshake timeout|i/o timeout|read timed out|connect timed out|remote end hung up|early eof"
    r"|rpc failed|spurious network error|network (?:error|failure|timeout)|bad gateway"
    r"|service (?:temporarily )?unavailable|gateway time-?out|too many requests|toomanyrequests"
    r"|rate limit (?:exceeded|reached)|temporarily unavailable|client\.timeout exceeded|operation timed out"
)
# A test can cause these errors itself, so they count only when no test or compiler failed.
_SETUP = (
    r"(?:status|http|error|returned|code|got|response)[a-z :=/]{0,16}\b(?:50[0234]|429)\b"
    r"|50[0234] (?:internal )?server|failed to (?:pull|fetch|download)|error pulling|errimagepull"
    r"|imagepullbackoff|error response from daemon|could not (?:transfer|get '?http|head '?http|download )"
    r"|unable to download|in offline mode|hash sum mismatch|could not get lock|unable to access 'http"
    r"|certificate (?:has expired|verify failed)|ssl_?(?:error|connect)|handshake_failure"
    r"|: command not found|sh: (?:\d+: )?\S+: not found|is not recognized as an internal"
    r"|executable file not found|cannot allocate memory|out of memory|\bkilled$"
    r"|(?:exit code|exit status|exited with):? (?:137|143)\b|dial tcp|ssl certificate problem|x509: "
    r"|gpg error|repository .* is not signed|failed to push to|no such image"
    r"|error (?:cloning|fetching) remote repo|could not checkout|authentication (?:required|failed)"
    r"|bad credentials|could not load credentials|unable to locate credentials|is not authorized to perform"
    r"|401 unauthorized|resource not accessible by|dubious ownership|download has timed out|403 forbidden"
    r"|input/output error|read-only file system|stale file handle|too many open files"
    r"|pytest: error: unrecognized arguments|: no module named \w+$|preparation failed|prepare environment:"
)
# A connection is the test's own if it is to an ephemeral local port, or if no other host is named.
_OWN_SOCKET = re.compile(
    r"(?s)(?:127\.0\.0\.1|\[?::1\]?|localhost)(?::|', )(?:[3-6]\d{4}\b|<port>|\d+->(?:127\.|\[::1))"
    r"|^(?!.*(?:://|\w\.\w+:\d\d|host))(?=.*(?:connection reset|econnreset))"
)
_COMPARISON = re.compile(r"(?i)assert|expect|\bwant\b|did not raise|[=!]= ")
_SIGNS = {"fatal": re.compile(_FATAL), "network": re.compile(_NETWORK), "setup": re.compile(_SETUP)}
_SURVIVED = re.compile(
    r"^\W{0,12}(?:warn|\$|\+ |echo\b|ok\b|pass|test )|retrying|tries remaining|\.\.\. ok$|[✓✔]"
)
_NEVER_RAN = (126, 127, 137)
_LINES = 40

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


class JobLog(Struct):
    failed: bool
    succeeded: bool
    start: int
    end: int
    """``start`` and ``end`` bound the failed step, or all of the work if the log shows no steps."""


def read_job(text: str) -> JobLog:
    succeeded = bool(first(_SUCCEEDED, text[-_ENDING:]))
    failures = [] if succeeded else each(_FAILED, text)
    end = len(text)
    if failures:
        end = text.find("\n", failures[0].end())
    elif not succeeded and (failures := each(r"##\[error\].*", text)):
        end = failures[-1].end()  # An action that fails says why, and gives no exit code.
    clean_up = first(_CLEAN_UP, text[:end])
    # GitLab reports a step's failure only after the clean-up, so the step ends where the clean-up starts.
    end = clean_up.start() if clean_up else end
    return JobLog(bool(failures), succeeded, _step_start(text, end) if failures else 0, end)


def are_all_outages(failures: Sequence[ParsedFailure]) -> bool:
    """True if every failure is an outage, and none is an assertion that only mentions one."""
    return bool(failures) and all(_is_outage(failure.message) for failure in failures)


def fatal_sign(text: str, job: JobLog) -> ParsedFailure | None:
    """Look for a fatal error at the end of the work, and in the runner's last lines."""
    return _sign(text, job.start, job.end, ("fatal",)) or _sign(text, job.end, len(text), ("fatal",), lines=6)


def any_sign(text: str, job: JobLog, lines: int = _LINES) -> ParsedFailure | None:
    return _sign(text, job.start, job.end, ("fatal", "network", "setup"), lines) or fatal_sign(text, job)


def never_ran(exit_code: int | None) -> bool:
    """True for the exit code of a command that is missing, not executable, or killed with SIGKILL."""
    return exit_code in _NEVER_RAN or exit_code == -9


def _step_start(text: str, end: int) -> int:
    """Return where the step's output starts, which is after the runner's echo of its script."""
    if (step := text.rfind("\n##[group]Run ", 0, end)) >= 0:
        step = max(step, text.find("\n##[endgroup]", step, end))
    else:
        step = text.rfind("\n$ ", 0, end)
    start = text.find("\n", step + 1, end) if step >= 0 else 0
    return start if start >= 0 else max(step, 0)


def _is_outage(message: str) -> bool:
    lower = message.lower()
    kinds = ("fatal",) if _OWN_SOCKET.search(lower) else ("fatal", "network")
    return not _COMPARISON.search(lower) and any(_SIGNS[kind].search(lower) for kind in kinds)


def _sign(
    text: str, start: int, end: int, kinds: tuple[str, ...], lines: int = _LINES
) -> ParsedFailure | None:
    floor = max(start, end - 100_000)
    while lines and (at := text.rfind("\n", floor, end)) >= 0:
        line, end = text[at + 1 : end].strip(), at
        if not line or line.startswith("at "):
            continue
        lines -= 1
        lower = line.lower()
        is_sign = any(_SIGNS[kind].search(lower) for kind in kinds)
        if is_sign and not (_SURVIVED.search(lower) or "assert" in lower):
            return ParsedFailure("infrastructure", line, at)
    return None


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
    step, end = text[start : job.end] + "\n", r"$|(?!\s)|.*(?:[✓✔√]|PASS)"
    return failures(_FAILED_TEST, step, end, name=lambda line: denoise(line[1] or line[2]), offset=start)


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
    name = f"{where}:{kind[0] if kind and kind[0] else 'error'}"
    return ParsedFailure(name, message or exception_of(body), start + frames[-1].start())
