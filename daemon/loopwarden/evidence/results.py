"""The triage of a check or a log, reconciled with what the event itself says."""

from collections.abc import Sequence

from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.failures import failures_of, fingerprint
from loopwarden.evidence.parsers.reading import MAX_FAILURES, ParsedFailure
from loopwarden.evidence.text import hash32, quote
from loopwarden.evidence.triage import triage
from loopwarden.model.events import Check
from loopwarden.model.triage import Failed, Pattern, Triage

_WHOLE_MESSAGES = 30


def check_result(check: Check, patterns: Sequence[Pattern]) -> Triage | None:
    """Triage a check. Return None if it has no result. A failure with no details gets no fingerprint."""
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
    return compact(result)


def log_result(output: str, patterns: Sequence[Pattern]) -> Triage | None:
    """Triage a CI log as a failure, since a log is only fetched for a failed job."""
    return compact(triage(output, exit_code=1, patterns=patterns)) if output.strip() else None


def _take_reported(check: Check, result: Triage, patterns: Sequence[Pattern]) -> None:
    """Use the sender's own list of failures. The output still supplies any messages that the list lacks."""
    told = {failed.id: failed.message for failed in result.failures}
    findings = []
    for entry in check.failures[:MAX_FAILURES]:
        name, message = (entry, "") if isinstance(entry, str) else (entry.id, entry.message)
        findings.append(ParsedFailure(quote(name, 1000), quote(message or told.get(name, ""), 1500), 0))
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


def compact(result: Triage) -> Triage:
    """Replace the messages after the first few by hashes, which are enough to tell failures apart."""
    result.failures[_WHOLE_MESSAGES:] = [
        Failed(failed.id, f"#{hash32(failed.message):06x}"[:7])
        for failed in result.failures[_WHOLE_MESSAGES:]
    ]
    return result
