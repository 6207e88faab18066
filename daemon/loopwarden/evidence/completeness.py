"""Detects that a run ended early or that something contradicts its summary, so that it tells only part."""

import re
from typing import TYPE_CHECKING

from loopwarden.evidence.parsers import MAX_FAILURES, Reading, each, first
from loopwarden.evidence.text import word_set
from loopwarden.model.triage import Triage

if TYPE_CHECKING:
    from loopwarden.evidence.shell.syntax import Invocation

# Each tool prints these lines when some tests did not run.
_SIGNS = {
    "pytest": r"!{3,} .+ !{3,}$|INTERNALERROR> |_+ ERROR collecting |ERROR [^\s:]+\.py(?: - |$)",
    "unittest": r"ERROR: \S+ \(unittest\.loader\._FailedTest|KeyboardInterrupt$",
    "mypy": r"Found .*errors prevented further checking",
    "go": r"panic: |fatal error: |\*\*\* Test killed|FAIL\s.*\[\w+ failed\]",
    "jest": r"Test Suites: .*\d+ of \d+ total| {2}● Test suite failed to run",
    "vitest": r"⎯+ Failed Suites ",
    "playwright": r" +\d+ (?:did not run|interrupted)$|Testing stopped early",
    "ava": r" *`--fail-fast` is on",
    "bun": r"Bailed out after ",
    "cargo": r" +Summary \[.*\] \d+/\d+ tests? run|error: could not compile |.*\(signal: \d+",
    "maven": r"\[INFO\] .+ \.* ?SKIPPED$",
    "rspec": r".*errors? occurred outside of examples",
    "dotnet": r"Test Run Aborted",
    "exunit": r"--max-failures reached",
    "tap": r" *Bail out!",
    "prove": r"Bailout called",
}
_JOB_ENDED = (
    r"##\[error\](?:The operation was canceled|.*exceeded the maximum execution time|.* has timed out)"
    r"|ERROR: Job failed: (?:execution took longer|canceled)"
)
# These tools list every diagnostic, although they print no summary.
_WITHOUT_SUMMARY = ("tsc", "flake8", "pylint")
_COUNTED_DIAGNOSTICS = r"Found (\d{1,9}) errors?(?! \(\d+ fixed)\b|✖ \d+ problems? \((\d{1,9}) error"
_VITEST_COUNTS = r" +(?:Test Files|Tests)  (\d.*) \((\d{1,9})\)$"
_LOWEST_KILLED = 124
"""The exit code of `timeout`. The codes for signals are higher."""

# Each pair is a line that a tool prints while it runs, and a line that it prints only when it has finished.
_RUNS = (
    (
        r"=+ test session starts|\S+\.py::\S+ PASSED|(?:\S+\.py )?[.sxFE]+ +\[ *\d+%\]$",
        r".*\b(?:\d+ [a-z]+|no tests ran) in [\d.]+ ?s",
    ),
    (r"\w+ \([\w.]+\) \.\.\. ", r"OK\b|FAILED \("),
    (r" ?(?:PASS|RUNS) +\S+\.[cm]?[jt]sx?\b", r"Tests: "),
    (r" RUN +v\d", r" +Tests  "),
    (r"Running \d+ tests? using \d+ worker", r"  \d+ (?:passed|failed|skipped|flaky)"),
    (r"TAP version \d", r"1\.\.\d|# tests \d"),
    (r"running \d+ tests?$| +(?:Running (?:unittests|tests/)|Doc-tests )", r"test result: | +Summary \["),
    (r" +Finished `?test`? ", r"test result: | +Summary \[| +Executable "),
    (r"=== RUN ", r"(?:ok  |FAIL)\s|PASS$"),
    (r"\[ RUN      \] ", r"\[  PASSED  \]"),
    (r"Test project | +Start +\d+: ", r"\d+% tests passed|No tests were found"),
    (r"(?:\[INFO\] )?(?: T E S T S$|Running [\w.]+Test$)", r"(?:\[\w+\] )?(?:BUILD [SF]|Tests run: .*\d *$)"),
    (r"\[INFO\] --- \S+:", r"\[INFO\] BUILD [SF]"),
    (r"> Task :", r"BUILD [SF]"),
    (r"# Running:$", r"\d+ (?:runs|tests), "),
    (r"PHPUnit \d\S* (?:\S+ )?by ", r"OK\b|Tests: |No tests executed"),
    (r"Starting test execution", r" *(?:Passed|Failed)! |Test Run |No test "),
    (r"Running ExUnit with", r"Finished in "),
)
# With these lines a tool fails a run in which every test that it counted passed.
_FAILS_ANYWAY = (
    r"(?:FAIL|ERROR:) (?:Required test coverage|Coverage (?:for|failure))|Coverage failure: "
    r"|Jest: .*(?:threshold .*not met|[Cc]overage data for .* not found)"
    r"|(?:Line |Branch )?[Cc]overage \([\d.]+%\) is below the expected|SimpleCov failed with exit"
    r"|(?!.*WARN).{0,160}[Cc]overage (?:is below the (?:failure|specified)"
    r"|.{0,80}does not meet .{0,20}threshold)"
    r"|  \d+ errors? (?:was|were) not a part of any test| +\d+ (?:uncaught exception|unhandled rejection)s?$"
    r"|!{3,} (?:KeyboardInterrupt|Interrupted|_pytest\.outcomes\.Exit)"
    r"|INTERNALERROR> | +Errors  \d+ errors?$|\S.*\.{3}Failed\n- hook id: |  \S+: FAIL code \d"
    r"|  evaluation failed :\("
    r"|nox > Session \S+ failed| ERROR  run failed: | *ERR_PNPM_RECURSIVE|\[\S+\] .* exited with code [1-9]"
    r"|Test Run Aborted|The active test run was aborted|=+\d+=+ERROR: \w+Sanitizer"
    r"|WARNING: (?:DATA RACE|ThreadSanitizer)|collected \d+ items? / \d+ error"
    r"|ImportError while loading conftest|Coverage test failed|Failure\. Coverage is below"
    r"|(?:\(ERROR\) )?[Ff]ailed minimum \w+ coverage"
)
_GOOD_NEWS = (
    r"(?i:.{0,80}\b(?:\d+ (?:tests? )?pass(?:ed|ing)|pass \d+|0 fail(?:ed|ures)|failures: 0|build success)"
    r"|ok\b|success: |all checks passed| +finished |\[  passed  \]|100% tests passed)"
)
# These lines say that something failed. They leave a pass in doubt if no summary of a pass comes after them.
_BAD_NEWS = (
    r"g?make(?:\[\d+\])?: \*\*\* |npm (?:ERR!|error) |error Command failed| *ELIFECYCLE"
    r"|(?:.*sh: line \d+: +\d+ )?(?:Segmentation fault|Aborted|Killed|Terminated)\b(?! \w+ \w)"
    r"|.{0,200}Fatal Python error: |ERROR: InvocationError"
    r"|FATAL ERROR: |panic: |rake aborted!|.{0,80}: command not found$"
    r"|.{0,200}(?:\(core dumped\)|\^C)$|Bus error|Illegal instruction|double free or corruption"
)
_ERROR = r"(?:[Ee]rror|ERROR|fatal|FAIL(?:ED|URE)?)(?:\[\w+\])?:? |Traceback \(most recent call last\)"
_IGNORED_ERROR = r"Exception ignored |--- Logging error ---|Error in atexit"
# Every tool has its own way to say that it failed, but they all use the same few words.
_SPEAKS_OF_FAILURE = re.compile(
    r"""(?ix) (?<![\w./-]) (?<!\b0\ ) (?<!\bno\ ) (?<!\bwithout\ )
        (?: fail(?:s|ed|ures?)? | error(?:s|ed)? | exception | aborted | unsuccessful | incomplete
          | panicked | died | denied | exceeded | OOMKilled )
        (?![\w/-] | \.\w | \W{1,4}(?:0|false|none)\b)
    | \b[1-9]\d*\ (?:offenses?|violations?|problems?)\b | \w(?-i:Error|Exception)[\])]?(?::\s|$)
    | \b(?:exit(?:ed)?|non-zero)\ (?:with\ )?(?:(?:code|status):?\ )?[1-9]"""
)
_HARMLESS = re.compile(r"Warning: .*[Dd]eprecat|\wWarning: |^\W*(?:\$|\+|echo) |[✓✔]")
_COUNTS_BOTH = r"(?i:(?=.{0,80}\b\d+ (?:\w+ )?pass(?:ed|es)\b).{0,80}\b[1-9]\d* (?:\w+ )?fail(?:ed|s)\b)"
_FAILED_IN_A_REPORT = re.compile(
    rb"""(?ix) \b(?:result|outcome|status|state|severity)"?\s*[=:]\s*"(?:fail|error|broken)
    | \b(?:failed|failures|errors)"?\s*[=:]\s*"?[1-9]"""
)
_LAST_READ = 500_000

_FAIL_FAST = word_set(
    "--exitfirst --failfast -failfast -test.failfast --fail-fast --bail --maxfail --max-failures --stop "
    "--stop-on-failure --stop-on-error --stop-on-defect --gtest_fail_fast --stepwise --sw --next-failure "
    "-Dsurefire.skipAfterFailureCount"
)
_SHORT_FAIL_FAST = {
    "pytest": r"-[qvsl]*x[a-z]*",
    "playwright": "-x",
    "unittest": r"-[bcvq]*f[bcvq]*",
    "jest": "-b",
    "mocha": "-b",
}
# CI jobs, npm and `set -x` echo a command behind a prefix. make echoes it bare.
_ECHOED = r"(?:##\[group\]Run|[$>+]) (\S.*)|(\w[^\n:]* --?(?:fail-?fast|bail)\b.*)"
_MAX_ECHOED = 200
_FILTERS = word_set("head tail grep egrep rg sed awk")


def fails_despite_summary(text: str) -> bool:
    """True if a tool failed a run whose tests passed, for example for a coverage floor that was missed."""
    return bool(first(_FAILS_ANYWAY, text[-_LAST_READ:]))


def pass_is_in_doubt(text: str, exit_code: int | None) -> bool:
    """True if a run began and never finished, or if an error comes after the last summary."""
    ending = text[-_LAST_READ:]
    for running, finished in _RUNS:
        if any(not first(finished, ending[line.end() :]) for line in each(running, ending)[-1:]):
            return True
    after = _after_last_summary(ending)
    # Programs log errors while they shut down, so an exit code of 0 is believed over those.
    logged = exit_code is None and first(_ERROR, after) and not first(_IGNORED_ERROR, after)
    return bool(logged or first(_BAD_NEWS, after))


def another_tool_may_have_failed(text: str) -> bool:
    """True if any summary counts a failure, or if a line after the last summary speaks of one."""
    ending = text[-_LAST_READ:]
    if first("Cleaning up orphan processes$", ending):
        return False  # GitHub's runner came to its end, and it would have marked a step that failed.
    after = _after_last_summary(ending)
    lines = [] if first(_IGNORED_ERROR, after) else after.split("\n")[1:]
    return bool(first(_COUNTS_BOTH, ending)) or any(
        _SPEAKS_OF_FAILURE.search(line) and not _HARMLESS.search(line) for line in lines
    )


def marks_a_failure(report: bytes) -> bool:
    """True if XML or JSON in a format that no parser knows marks something as failed."""
    return report[:100].lstrip(b"\xef\xbb\xbf \r\n")[:1] in b"<[{" and bool(
        _FAILED_IN_A_REPORT.search(report)
    )


def _after_last_summary(text: str) -> str:
    summaries = each(_GOOD_NEWS, text)
    return text[summaries[-1].end() :] if summaries else ""


def output_is_cut_short(text: str, reading: Reading, result: Triage, exit_code: int | None) -> bool:
    """True if the output of a failed run shows that some tests or diagnostics are missing from it."""
    if len(reading.findings) > MAX_FAILURES or (exit_code or 0) >= _LOWEST_KILLED or first(_JOB_ENDED, text):
        return True
    if reading.tool is None:
        return False
    if reading.cut_short or (reading.tool in _SIGNS and first(_SIGNS[reading.tool], text)):
        return True
    if _leaves_some_out(text, reading):
        return True
    echoed = dict.fromkeys(line[1] or line[2] for line in each(_ECHOED, text))
    return any(command_is_cut_short(line, result) for line in list(echoed)[-_MAX_ECHOED:])


def stopped_before_its_end(reading: Reading) -> bool:
    """True if one tool broke, failed to build, or never printed its counts."""
    if reading.broke or not reading.fails:
        return reading.broke
    if reading.category:  # a user's own pattern, which has no summary to miss
        return reading.cut_short
    if reading.stage == "test":
        return reading.failed is None
    return not reading.lint and reading.tool not in _WITHOUT_SUMMARY


def command_is_cut_short(command: str, result: Triage) -> bool:
    """True if the command line left something unrun or hidden when it failed with this result."""
    # Imported here, so that `triage`, which reads no command line, starts without the shell's patterns.
    from loopwarden.evidence.shell.runners import is_check
    from loopwarden.evidence.shell.syntax import invocations

    calls = invocations(command)
    checks = [call for call in calls if is_check(call)]
    failed = max(result.failed or 0, len(result.failures))
    if any(_fails_fast(call, result.tool, failed) for call in checks):
        return True
    if (culprit := _culprit(checks, result)) is None:
        return False
    at = next(index for index, call in enumerate(calls) if call is culprit)
    if culprit.then == "|" and result.stage != "test":  # test runners count their failures in the last line
        return any(call.program in _FILTERS for call in calls[at + 1 :])
    return culprit.then == "&&" and any(call.program not in ("echo", "printf") for call in calls[at + 1 :])


def _leaves_some_out(text: str, reading: Reading) -> bool:
    if reading.tool == "cargo":
        # Only with --no-fail-fast does cargo go on to the next test binary, and then it counts the targets.
        return ", to rerun pass " in text and not first(r"error: \d+ targets? failed", text)
    if reading.tool == "vitest":
        lines = each(_VITEST_COUNTS, text)
        return any(sum(map(int, re.findall(r"\d{1,9}", line[1]))) < int(line[2]) for line in lines)
    counted = first(_COUNTED_DIAGNOSTICS, text) if reading.stage == "build" else None
    return counted is not None and int(counted[1] or counted[2]) > len(reading.findings)


def _fails_fast(call: "Invocation", tool: str | None, failed: int) -> bool:
    short = _SHORT_FAIL_FAST.get(tool or "")
    for word, following in zip(call.words, [*call.arguments, ""], strict=True):
        option, _, value = word.partition("=")
        if option in _FAIL_FAST:
            value = value or following
            if value != "false" and (not value.isdecimal() or 0 < int(value[:9]) <= failed):
                return True
        elif short and re.fullmatch(short, word):
            return True
    return False


def _culprit(checks: list["Invocation"], result: Triage) -> "Invocation | None":
    """Return the check that printed the failures. If several could have, return the earliest."""
    for sign in (re.escape(result.tool or ""), "test|spec" if result.stage == "test" else ""):
        for call in checks:
            if re.search(sign, " ".join([call.program, *call.operands[:2]])):
                return call
    return checks[0] if checks else None
