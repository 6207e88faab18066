"""Reads what any log shows without a tool's parser: where the work ended, and an outage.

An outage is a fault of the infrastructure: the network, the disk, the runner or billing. Blaming it wrongly
would exempt a real fault from every rule, so a sign counts only near the failure.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from loopwarden.evidence.parsers import ParsedFailure, each, first

_FAILED = (
    r"##\[error\](?:Process completed with exit code|.* exited with code"
    r"|The (?:process|operation|job|runner) )"
    r"|Error: Process completed with exit code|ERROR: Job failed|Finished: (?:FAILURE|UNSTABLE|ABORTED)"
    r"|The command .* (?:failed and )?exited with [1-9]|Done\. Your build exited with [1-9]"
    r"|Your build has been stopped|No output has been received in|The job exceeded the maximum"
    r"|Exited with code (?:exit status )?[1-9]|Too long with no output|Build step .* marked build as failure"
    r"|(?:🚨 )?Error: The command exited with status|ERROR: script returned exit code"
    r"|Command exited with code [1-9]|The build has been terminated|Script failed with status [1-9]"
    r'|failed to deploy$|.{0,300}" (?:failed and )?exited with [1-9]\d*(?: during \.|\.)$'
)
_SUCCEEDED = r"(?:Job succeeded|Finished: SUCCESS|Done\. Your build exited with 0\.) *$"
# These runners end every log with a verdict, so a log that has their start and no verdict was cut off.
_STARTED = r"Worker information$|Build system information$|Using worker: |Running with gitlab-runner "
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
    r"|executable file not found|cannot allocate memory|(?<!heap )out of memory|\bkilled$"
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


class JobLog(Struct):
    failed: bool
    succeeded: bool
    start: int
    end: int
    """``start`` and ``end`` bound the failed step, or all of the work if the log shows no steps."""
    cut_off: bool = False
    """True if the runner began the log and did not finish it."""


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
    cut_off = not failures and not succeeded and bool(first(_STARTED, text[:_ENDING]))
    return JobLog(bool(failures), succeeded, _step_start(text, end) if failures else 0, end, cut_off)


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


def was_ended(exit_code: int | None) -> bool:
    """True for the exit code of a command that never ran, or that `timeout` or a signal ended."""
    return exit_code is not None and (exit_code < 0 or 124 <= exit_code <= 160)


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
