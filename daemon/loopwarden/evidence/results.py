"""The triage of a check, a log or a command, reconciled with what the event itself says."""

import re
from collections.abc import Sequence

from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.failures import failures_of, fingerprint
from loopwarden.evidence.parsers.reading import MAX_FAILURES, Finding
from loopwarden.evidence.text import mark, quote
from loopwarden.evidence.triage import triage
from loopwarden.model.events import Check
from loopwarden.model.facts import Shell
from loopwarden.model.triage import Failed, Pattern, Triage

_WHOLE_MESSAGES = 30
_FAILURE_LINE = re.compile(
    r"^\W{0,4}(?:FAIL(?:ED|URE)?\b|(?:Error|ERROR|Exception)(?: occurred)?:|(?i:tests? failed)\b(?!: 0)"
    r"|(?i:an? (?:\w+ )?(?:error|exception) occurred|(?:bug|issue|error) (?:is )?(?:reproduced|still)\b))",
    re.MULTILINE,
)
_TRACEBACK = "Traceback (most recent call last):"
_TRACEBACK_REACH = 6000
_ERROR_SIGNS = ("rror", "RROR", "xception", "atal", "anic", "not found", "fault", "Killed")


def check_result(check: Check, patterns: Sequence[Pattern]) -> Triage | None:
    """None while it has no verdict. With neither output nor `failures`, a failure has no fingerprint."""
    if check.result in ("pending", "cancelled"):
        return None
    passed = check.result == "pass"
    result = Triage()
    if check.output.strip() or (check.exit_code in (126, 127) and not passed):
        exit_code = 0 if passed else check.exit_code or 1
        result = triage(check.output, exit_code=exit_code, patterns=patterns)
    result.result = "pass" if passed else "fail"
    if passed:
        result.failures = []
    elif check.failures:
        _take_reported(check, result, patterns)
    if not passed:
        result.cut_short |= command_is_cut_short(check.command or check.name, result)
    return _compact(result)


def log_result(output: str, patterns: Sequence[Pattern]) -> Triage | None:
    """A log is fetched because its job failed."""
    return _compact(triage(output, exit_code=1, patterns=patterns)) if output.strip() else None


def command_result(
    output: str, exit_code: int | None, shell: Shell, patterns: Sequence[Pattern]
) -> Triage | None:
    """None for a command that runs nothing: printing an old log is not running the tests."""
    if shell.runs is None:
        return None
    if exit_code is None and not shell.runs.check and _TRACEBACK in output[-_TRACEBACK_REACH:]:
        exit_code = 1
    elif shell.hides_exit:
        exit_code = None
    if not exit_code and not shell.runs.check and _reports_failure(output):
        exit_code = 1
    suspect = bool(exit_code) or (exit_code is None and any(sign in output for sign in _ERROR_SIGNS))
    if not output:
        return Triage(result="fail" if exit_code else "unknown")
    result = triage(output, exit_code=exit_code, patterns=patterns, fallback=suspect)
    if result.result != "fail":
        result.excerpt = ""
    return _compact(result)


def _reports_failure(output: str) -> bool:
    """A script of the moment often catches its error, prints it and exits 0."""
    return bool(_FAILURE_LINE.search(output[-400:]))


def _take_reported(check: Check, result: Triage, patterns: Sequence[Pattern]) -> None:
    """The sender's own list wins. The output still supplies the messages that the list leaves out."""
    told = {failed.id: failed.message for failed in result.failures}
    findings = []
    for entry in check.failures[:MAX_FAILURES]:
        name, message = (entry, "") if isinstance(entry, str) else (entry.id, entry.message)
        findings.append(Finding(quote(name, 1000), quote(message or told.get(name, ""), 1500), 0))
    result.failures = failures_of(findings, patterns)
    result.failed = len(result.failures)
    if len(check.failures) > MAX_FAILURES:
        every_id = {entry if isinstance(entry, str) else entry.id for entry in check.failures}
        result.failed, result.cut_short = len(every_id), True
    result.tool, result.stage = result.tool or "reported", result.stage or "test"
    result.fingerprint = fingerprint(result.stage, result.failures)
    if [failed.id for failed in result.failures] == ["infrastructure"]:
        result.category = "infrastructure"
    elif result.category != "infrastructure" or not told.keys() & {failed.id for failed in result.failures}:
        result.category = "code"


def _compact(result: Triage) -> Triage:
    """Past the first few failures, a message is kept only as far as it tells one failure from another."""
    result.failures[_WHOLE_MESSAGES:] = [
        Failed(failed.id, f"#{mark(failed.message):06x}"[:7]) for failed in result.failures[_WHOLE_MESSAGES:]
    ]
    return result
