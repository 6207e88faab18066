"""Whether a failure is the machinery's (network, disk, runner, billing) and not the code's.

A wrong "infrastructure" excuses a real fault from every rule, so a sign counts only where the failure is.
"""

import re
from collections.abc import Sequence

from loopwarden.evidence.parsers.reading import Finding

# The job cannot survive these, whatever else it printed: a full disk surfaces as a compile error.
_FATAL = (
    r"no space left on device|disk quota exceeded|not enough space on the disk|\benospc\b"
    r"|job failed \(system failure\)|runner has received a shutdown signal|lost communication with the server"
    r"|cannot connect to the docker daemon|error during connect|signal: (?:9|killed)|oomkilled"
    r"|killed signal terminated program|agent went offline|channelclosedexception|agent was removed"
    r"|execution took longer than|exceeded the maximum (?:execution )?time|hudson\.remoting\.\w*(?:channel|request)"
    r"|spending limit|account payments have failed|billing issue|no more (?:ci|compute) minutes"
)
_NETWORK = (
    r"could ?n[o']t resolve (?:host|proxy)|temporary failure (?:in name resolution|resolving)|no such host"
    r"|name or service not known|nodename nor servname|unknownhostexception|failed to lookup address"
    r"|\b(?:enotfound|eai_again|econnrefused|econnreset|etimedout|esockettimedout|ehostunreach|enetunreach)\b"
    r"|connection (?:refused|reset|timed out|closed by)|network is unreachable|no route to host|socket hang up"
    r"|(?:could ?n[o']t|failed to|unable to|can't) connect to|tls handshake timeout|i/o timeout|read timed out"
    r"|connect timed out|remote end hung up|early eof|rpc failed|spurious network error|network (?:error|failure)"
    r"|bad gateway|service (?:temporarily )?unavailable|gateway time-?out|too many requests|toomanyrequests"
    r"|rate limit (?:exceeded|reached)|temporarily unavailable|client\.timeout exceeded|operation timed out"
)
# A test can meet these on purpose or by its own fault, so they count only when no test or compiler failed.
_SETUP = (
    r"(?:status|http|error|returned|code|got|response)[a-z :=/]{0,16}\b(?:50[0234]|429)\b|50[0234] (?:internal )?server"
    r"|failed to (?:pull|fetch|download)|error pulling|errimagepull|imagepullbackoff|error response from daemon"
    r"|could not (?:transfer|get|head|download) |in offline mode|hash sum mismatch|could not get lock"
    r"|unable to access 'http|certificate (?:has expired|verify failed)|ssl_?(?:error|connect)|handshake_failure"
    r"|: command not found|sh: (?:\d+: )?\S+: not found|is not recognized as an internal|executable file not found"
    r"|cannot allocate memory|out of memory|\bkilled$|(?:exit code|exit status|exited with):? (?:137|143)\b"
    r"|dial tcp|ssl certificate problem|x509: |gpg error|repository .* is not signed|failed to push to|no such image"
    r"|error (?:cloning|fetching) remote repo|could not checkout|authentication (?:required|failed)|bad credentials"
    r"|could not load credentials|unable to locate credentials|is not authorized to perform|401 unauthorized"
    r"|resource not accessible by|dubious ownership|download has timed out|403 forbidden"
    r"|input/output error|read-only file system|stale file handle|too many open files"
    r"|pytest: error: unrecognized arguments|: no module named \w+$|preparation failed|prepare environment:"
)
_COMPARISON = re.compile(r"(?i)assert|expect|\bwant\b|did not raise|[=!]= ")
_SIGNS = {"fatal": re.compile(_FATAL), "network": re.compile(_NETWORK), "setup": re.compile(_SETUP)}
_SURVIVED = re.compile(
    r"^\W{0,12}(?:warn|\$|\+ |echo\b|ok\b|pass|test )|retrying|tries remaining|\.\.\. ok$|[✓✔]"
)
_NEVER_RAN = (126, 127, 137)
_LINES = 40


def blames_machinery(failures: Sequence[Finding]) -> bool:
    """Every failure that a tool reported is an outage, and none is an assertion that only mentions one."""
    return bool(failures) and all(_is_outage(failure.message) for failure in failures)


def _is_outage(message: str) -> bool:
    lower = message.lower()
    return not _COMPARISON.search(lower) and any(_SIGNS[kind].search(lower) for kind in ("fatal", "network"))


def fatal_sign(text: str, end: int) -> Finding | None:
    """Looks at the end of the work, and at the runner's own last words."""
    return _sign(text, end, ("fatal",)) or _sign(text, len(text), ("fatal",), lines=6)


def any_sign(text: str, end: int, lines: int = _LINES) -> Finding | None:
    return _sign(text, end, ("fatal", "network", "setup"), lines) or fatal_sign(text, end)


def never_ran(exit_code: int | None) -> bool:
    """The shell's codes for a command that is missing, not executable, or killed outright."""
    return exit_code in _NEVER_RAN or exit_code == -9


def _sign(text: str, end: int, kinds: tuple[str, ...], lines: int = _LINES) -> Finding | None:
    floor = max(0, end - 100_000)
    while lines and (at := text.rfind("\n", floor, end)) >= 0:
        line, end = text[at + 1 : end].strip(), at
        if not line or line.startswith("at "):
            continue
        lines -= 1
        lower = line.lower()
        if any(_SIGNS[kind].search(lower) for kind in kinds) and not (
            _SURVIVED.search(lower) or "assert" in lower
        ):
            return Finding("infrastructure", line, at)
    return None
