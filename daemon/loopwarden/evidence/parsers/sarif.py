"""SARIF 2.1. Results at the level `error` fail; warnings, notes and suppressed results do not."""

from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from loopwarden.evidence.parsers import MAX_FAILURES, MAX_MESSAGE_READ, ParsedFailure, Reading, short_path


class _Part(Struct, rename="camel", gc=False):
    """Declares only the fields that are used, so the decoder skips the rest without building it."""


class _Artifact(_Part):
    uri: str = ""


class _Region(_Part):
    start_line: int = 0


class _Physical(_Part):
    region: _Region = field(default_factory=_Region)
    artifact_location: _Artifact = field(default_factory=_Artifact)


class _Location(_Part):
    physical_location: _Physical = field(default_factory=_Physical)


class _Text(_Part):
    text: str = ""


class _Suppression(_Part):
    status: str = "accepted"


class _Result(_Part):
    rule_id: str = ""
    kind: str = "fail"
    level: str | None = None
    message: _Text = field(default_factory=_Text)
    locations: tuple[_Location, ...] = ()
    suppressions: tuple[_Suppression, ...] | None = None


class _Configuration(_Part):
    level: str = "warning"


class _Rule(_Part):
    id: str = ""
    default_configuration: _Configuration = field(default_factory=_Configuration)


class _Driver(_Part):
    rules: tuple[_Rule, ...] = ()


class _Tool(_Part):
    driver: _Driver = field(default_factory=_Driver)


class _Invocation(_Part):
    execution_successful: bool = True


class _Run(_Part):
    tool: _Tool
    results: list[_Result] | None = None
    invocations: tuple[_Invocation, ...] = ()


class _Log(_Part):
    version: str
    runs: list[_Run]


def read_report(data: bytes) -> Reading | None:
    """Return None for other JSON."""
    try:
        log = msgspec.json.decode(data, type=_Log)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return Reading(unusable=str(error)) if b"sarif" in data[:500].lower() and b'"runs"' in data else None
    errors = [result for run in log.runs for result in _errors(run)]
    findings = [
        ParsedFailure(
            f"{_path(result)}:{result.rule_id}", result.message.text[:MAX_MESSAGE_READ], where=_where(result)
        )
        for result in errors[:MAX_FAILURES]
    ]
    # The standard tells "no results" (an empty list) from "did not run" (none).
    ran = all(run.results is not None for run in log.runs)
    ran &= all(invocation.execution_successful for run in log.runs for invocation in run.invocations)
    return Reading(findings, "build", failed=len(errors), clean=ran and bool(log.runs), lint=True)


def _errors(run: _Run) -> list[_Result]:
    levels = {rule.id: rule.default_configuration.level for rule in run.tool.driver.rules}
    return [
        result
        for result in run.results or ()
        if result.kind == "fail"
        and (result.level or levels.get(result.rule_id)) == "error"
        and not any(suppression.status == "accepted" for suppression in result.suppressions or ())
    ]


def _where(result: _Result) -> str:
    places = (each.physical_location for each in result.locations[:1])
    return "".join(
        f'File "{unquote(each.artifact_location.uri[:500])}", line {each.region.start_line}'
        for each in places
    )


def _path(result: _Result) -> str:
    return short_path(result.locations[0].physical_location.artifact_location.uri) if result.locations else ""
