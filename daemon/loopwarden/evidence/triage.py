"""Works out what failed and why, from a check's output, a CI log or a test report."""

import re
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from loopwarden.errors import BadInput
from loopwarden.evidence import archives, causes, completeness, logs
from loopwarden.evidence.excerpt import MAX_EXCERPT, clip_lines, excerpt, located, window
from loopwarden.evidence.logs import JobLog
from loopwarden.evidence.noise import TASK_MARK, denoise, plain, plain_by_task
from loopwarden.evidence.parsers import (
    MAX_FAILURES,
    PARSERS,
    ParsedFailure,
    Reading,
    json_output,
    junit,
    sarif,
)
from loopwarden.evidence.screen import Screen
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.evidence.text import hash32
from loopwarden.model.triage import STAGES, Category, Failed, Pattern, Stage, Triage
from loopwarden.text import decode

__all__ = ["triage", "triage_all"]

MAX_REPORT_BYTES = 64 * 2**20
_XML = re.compile(r"<(?:\?xml|!--|!DOCTYPE (?!(?i:html))|testsuite)")
_SARIF = re.compile(r'\{\s*"(?:\$schema|version|runs)"')
_CUES = tuple((cue, name) for name, parser in PARSERS.items() for cue in parser.MARKS)
_MARKS = Screen(re.escape(cue) for cue, _ in _CUES)
# GitHub marks each diagnostic that it recognises.
_ANNOTATION = re.compile(r"\n##\[(?:error|warning)\](?= +\d+:\d|\S+[:(]\d)")
# Output inside a Markdown fence is an issue or a manual that an agent is reading.
_QUOTATION = re.compile(r"\n```[\w -]*(?:\n(?!```).*){1,500}+\n```")

_TASK_HEADING = re.compile(rf"\n{TASK_MARK}(?: (?:\[.+\]|([^\s:]+).*:))?(?=\n)")
_REPORTS = ("junit", "sarif")
_LEAST_EXCUSABLE_FIRST = ("code", "unknown", "infrastructure", "flaky")

MAX_ID = 300
MAX_MESSAGE = 400
_WHOLE_MESSAGES = 30
_READ = 2000
_COMPARED = 1200


def triage(
    text: str | bytes,
    *,
    exit_code: int | None = None,
    patterns: Sequence[Pattern] = (),
    fallback: bool = True,
    locate: bool = False,
) -> Triage:
    """Read any output, and never raise. Without `fallback`, only a known tool's output gets a result."""
    if isinstance(text, bytes) and archives.is_archive(text):
        return triage_all([text], exit_code=exit_code, patterns=patterns, locate=locate)
    try:
        # An agent that prints a report is reading a file, not running a check.
        document = _read_document(text) if fallback else None
    except BadInput as refusal:
        return _refused(refusal)
    if document:
        return _judge(*document, exit_code, patterns, fallback=bool(exit_code), locate=locate)
    return _triage_log(text, exit_code, patterns, fallback, locate)


def triage_all(
    outputs: Iterable[bytes],
    *,
    exit_code: int | None = None,
    patterns: Sequence[Pattern] = (),
    locate: bool = False,
) -> Triage:
    """Give one answer for several logs, reports and archives of them, and never raise.

    It is a pass only if one of them passes, and none fails or is empty, refused, broken or unfinished.
    """
    answers: list[Triage] = []
    last, doubtful = b"", False
    for output in outputs:
        try:
            files = archives.unpack(output)
        except BadInput as refusal:
            answers.append(_refused(refusal))
            continue
        found, doubtful = [], doubtful or not files
        for last in files:
            # A failing exit code belongs to one of the files, and nothing says to which.
            found.append(
                triage(last, exit_code=None if exit_code else exit_code, patterns=patterns, locate=locate)
            )
            doubtful |= not last.strip() or (not found[-1].tool and completeness.marks_a_failure(last))
        # The logs that are packed with a failing report tell of the same failures in another spelling.
        reports = [answer for answer in found if answer.tool in _REPORTS or answer.refused]
        answers += reports if any(report.result == "fail" for report in reports) else found
    if exit_code and not any(a.refused or (len(answers) > 1 and a.result == "fail") for a in answers):
        return triage(last, exit_code=exit_code, patterns=patterns, locate=locate)
    return answers[0] if len(answers) == 1 else combined(answers, doubtful)


def combined(answers: list[Triage], doubtful: bool) -> Triage:
    """Join the answers for several files. With `doubtful`, the result is not a pass."""
    failing = [answer for answer in answers if answer.result == "fail"]
    passing = [answer for answer in answers if answer.result == "pass"]
    # A whole report of no tests counts 0 passed. A broken or unfinished one counts nothing.
    unfinished = [a for a in answers if a.refused or (a.result == "unknown" and a.tool and a.passed != 0)]
    deciding = failing or unfinished or passing or answers or [Triage()]
    lead = max(deciding, key=lambda answer: (bool(answer.tool), STAGES.index(answer.stage or "setup")))
    whole = Triage(
        tool=lead.tool,
        stage=lead.stage,
        passed=_total(answer.passed for answer in answers),
        failed=_total(answer.failed for answer in answers),
        skipped=_total(answer.skipped for answer in answers),
        deselected=_total(answer.deselected for answer in answers),
        excerpt="\n…\n".join(dict.fromkeys(a.excerpt for a in deciding if a.excerpt))[:MAX_EXCERPT],
        truncated=any(answer.truncated for answer in answers),
        flaky=list(dict.fromkeys(name for answer in answers for name in answer.flaky))[:MAX_FAILURES],
        refused=next((answer.refused for answer in answers if answer.refused), None),
    )
    if failing:
        named = [ParsedFailure(each.id, each.message) for answer in failing for each in answer.failures]
        whole.result, whole.failures = "fail", failures_of(named, ())
        whole.fingerprint = fingerprint(whole.stage, whole.failures)
        whole.located = [each for answer in failing for each in answer.located or ()] or whole.located
        whole.category = min((answer.category for answer in failing), key=_LEAST_EXCUSABLE_FIRST.index)
        whole.cut_short = bool(unfinished) or len(named) > MAX_FAILURES or any(a.cut_short for a in failing)
    elif passing and not unfinished and not doubtful:
        _mark_passed(whole)
    return whole


def _refused(refusal: BadInput) -> Triage:
    return Triage(refused=str(refusal), excerpt=f"Not read: {refusal}.")


def _mark_passed(answer: Triage) -> None:
    answer.result = "pass"
    if answer.flaky:
        answer.category = "flaky"
        answer.fingerprint = fingerprint(answer.stage, [Failed(name) for name in answer.flaky])


def _triage_log(
    output: str | bytes, exit_code: int | None, patterns: Sequence[Pattern], fallback: bool, locate: bool
) -> Triage:
    text, truncated = window(output)
    text = json_output.unwrapped(f"\n{plain_by_task(text)}\n")
    tools = _tools_marked_in(text)
    if not tools and not patterns and not fallback:
        return Triage(truncated=truncated)
    whole, text = text, clip_lines(mask_secrets(text))
    text = _ANNOTATION.sub("\n", text if fallback else _QUOTATION.sub("", text))
    readings = _readings_by_task(text, tools, patterns)
    named = any(reading.findings for reading in readings)
    may_list = fallback and exit_code != 0 and not named
    if may_list and (listed := junit.read_printed_report(whole) or json_output.read_report(whole)):
        return _judge(_as_lines(listed), listed, exit_code, patterns, fallback, locate)
    if not readings and not fallback:
        return Triage(truncated=truncated)
    answer = _judge(text, _merged(readings), exit_code, patterns, fallback, locate)
    answer.truncated = truncated
    answer.cut_short |= truncated and answer.result == "fail"
    return answer


def _tools_marked_in(text: str) -> list[str]:
    passing = (_CUES[index] for index in sorted(_MARKS.passing(text)))
    return list(dict.fromkeys(tool for cue, tool in passing if cue in text))


def _readings_by_task(text: str, tools: Iterable[str], patterns: Sequence[Pattern]) -> list[Reading]:
    """Read each task of a task runner apart. If there are several packages, an id starts with its own."""
    headings = list(_TASK_HEADING.finditer(text))
    if not headings:
        return _readings(text, tools, patterns)
    packages = [heading[1] or "" for heading in headings]
    named = len(set(filter(None, packages))) > 1
    starts = [0, *(heading.start() for heading in headings)]
    readings = []
    for package, start, end in zip(["", *packages], starts, [*starts[1:], len(text)], strict=True):
        part = text[start:end] + "\n"
        for reading in _readings(part, _tools_marked_in(part), patterns):
            prefix = f"{package}::" if named and package else ""
            reading.findings = [
                ParsedFailure(prefix + f.id, f.message, start + f.at) for f in reading.findings
            ]
            reading.flaky = [prefix + name for name in reading.flaky]
            readings.append(reading)
    return readings


def _readings(text: str, tools: Iterable[str], patterns: Sequence[Pattern]) -> list[Reading]:
    own = [reading for pattern in patterns if (reading := _read_pattern(pattern, text))]
    known = []
    for tool in tools:
        if reading := PARSERS[tool].read(text):
            reading.tool = reading.tool or tool
            known.append(reading)
    return own + known


def _merged(readings: list[Reading]) -> Reading:
    """Merge the readings of several tools in one output. The latest stage that failed decides the result."""
    if not readings:
        return Reading()
    failing = [reading for reading in readings if reading.fails]
    # Tests that did not finish outrank a linter that passed, so that they are not called a pass.
    candidates = failing or readings
    lead = max(candidates, key=lambda r: (r.broke, STAGES.index(r.stage), r.passes, bool(r.findings)))
    relevant = [r for r in failing if r.stage == lead.stage or r.lint or r.category]
    return Reading(
        [finding for reading in relevant for finding in reading.findings],
        # A linter that fails after the tests passed must not look like a step back to an earlier stage.
        "test" if lead.lint and any(reading.passed for reading in readings) else lead.stage,
        passed=_total(reading.passed for reading in readings),
        failed=_total(reading.failed for reading in relevant or readings),
        skipped=_total(reading.skipped for reading in readings),
        deselected=_total(reading.deselected for reading in readings),
        clean=lead.clean,
        broke=lead.broke,
        flaky=[name for reading in readings for name in reading.flaky],
        tool=lead.tool,
        category=next((reading.category for reading in relevant if reading.category), None),
        cut_short=any(completeness.stopped_before_its_end(r) for r in readings if r.broke or r in relevant),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _judge(
    text: str,
    reading: Reading,
    exit_code: int | None,
    patterns: Sequence[Pattern],
    fallback: bool,
    locate: bool = False,
) -> Triage:
    job = logs.read_job(text)
    answer = _counted(reading)
    findings: list[ParsedFailure] = []
    errors: list[ParsedFailure] = []
    is_green = reading.passes and not exit_code and not job.failed
    if reading.fails and (exit_code or not job.succeeded):
        errors = causes.error_lines(text, job) if job.failed or not reading.findings else []
        findings = reading.findings or causes.listed_failures(text, job) or _only_counted(text, job, reading)
        if (exit_code or job.failed) and (reading.cut_short or reading.stage != "test"):
            known = {finding.id for finding in findings}
            findings = [*findings, *(test for test in causes.crashed_test(text, job) if test.id not in known)]
        answer.category = _category(text, job, reading)
    elif is_green and not job.succeeded and completeness.fails_despite_summary(text):
        errors = causes.error_lines(text, job)
        findings = causes.findings_of(text, job, errors)
    elif is_green and (job.succeeded or not (job.cut_off or completeness.pass_is_in_doubt(text, exit_code))):
        is_unconfirmed = fallback and exit_code is None and not job.succeeded
        if not (is_unconfirmed and completeness.another_tool_may_have_failed(text)):
            _mark_passed(answer)
    elif reading.passed == 0 and not (job.failed or reading.broke or logs.was_ended(exit_code)):
        answer.fingerprint = fingerprint(answer.stage, [Failed(reading.tool or "", "no tests ran")])
    elif fallback or reading.broke:
        errors = causes.error_lines(text, job)
        if exit_code or job.failed or _text_shows_failure(text, job, reading, exit_code, errors):
            findings = _unrecognised(text, job, exit_code, errors, answer)
    if findings:
        answer.result, answer.failures = "fail", failures_of(findings, patterns)
        answer.fingerprint = fingerprint(answer.stage, answer.failures)
        answer.cut_short = completeness.output_is_cut_short(text, reading, answer, exit_code)
    notable = causes.notable_lines(text, job) if errors else []
    answer.excerpt = excerpt(text, job.end, findings, errors, notable)
    if locate:
        answer.located = located(text, findings)
    return answer


def _only_counted(text: str, job: JobLog, reading: Reading) -> list[ParsedFailure]:
    message = f"{reading.failed} failed\n{causes.stated_causes(text, job)}"
    return [ParsedFailure(reading.tool or "error", message, job.end)]


def _text_shows_failure(
    text: str, job: JobLog, reading: Reading, exit_code: int | None, errors: list[ParsedFailure]
) -> bool:
    if job.succeeded or reading.broke:
        return not job.succeeded
    # Only a known tool's output can overrule an exit code of 0.
    return exit_code is None and bool(causes.ends_in_error(text, errors) or logs.any_sign(text, job, lines=5))


def _counted(reading: Reading) -> Triage:
    return Triage(
        tool=reading.tool,
        stage=reading.stage if reading.tool else None,
        passed=reading.passed,
        failed=reading.failed,
        skipped=reading.skipped,
        deselected=reading.deselected,
        flaky=reading.flaky[:MAX_FAILURES],
    )


def _category(text: str, job: JobLog, reading: Reading) -> Category:
    if reading.category:
        return reading.category
    if reading.stage == "setup":
        return "infrastructure" if logs.any_sign(text, job) else "unknown"
    outage = reading.stage == "test" and logs.are_all_outages(reading.findings)
    fatal = reading.stage == "build" and logs.fatal_sign(text, job)
    return "infrastructure" if outage or fatal else "code"


def _unrecognised(
    text: str, job: JobLog, exit_code: int | None, errors: list[ParsedFailure], answer: Triage
) -> list[ParsedFailure]:
    """Find the cause of a failure that no known tool explains."""
    sign = logs.any_sign(text, job)
    if sign or logs.never_ran(exit_code):
        answer.category, answer.stage = "infrastructure", answer.stage or "setup"
    crashed = causes.crashed_test(text, job)
    if sign and crashed:
        crashed[0].message = sign.message
    found = crashed or ([sign] if sign else causes.findings_of(text, job, errors))
    return found or [ParsedFailure("exit", f"exit code {exit_code or 1}, and no output")]


def _as_bytes(output: str | bytes) -> bytes:
    return output.encode(errors="replace") if isinstance(output, str) else output


def _as_lines(reading: Reading) -> str:
    if reading.unusable:
        return f"\nNo usable report: {mask_secrets(reading.unusable)}\n"
    reading.flaky = [mask_secrets(name) for name in reading.flaky]
    parts, at = [], 0
    for finding in reading.findings:
        finding.id, finding.at = mask_secrets(plain(finding.id)), at
        finding.message = clip_lines(f"\n{mask_secrets(plain(finding.message))}")[1:]
        parts.append(f"\n{finding.id}\n  " + finding.message.replace("\n", "\n  "))
        at += len(parts[-1])
    return "".join(parts) + "\n"


def _read_pattern(pattern: Pattern, text: str) -> Reading | None:
    """Read an output with one of the user's own patterns."""
    findings: list[ParsedFailure] = []
    clean, at = False, 0
    for line in text[1:].split("\n"):
        if pattern.failure and len(findings) < MAX_FAILURES and (found := pattern.failure.search(line)):
            groups = found.groupdict()
            name, message = groups.get("id") or pattern.name, groups.get("message") or line
            findings.append(ParsedFailure(name, message, at))
        elif pattern.success and pattern.success.search(line):
            clean = True
        at += len(line) + 1
    if not findings and not clean:
        return None
    category = pattern.category if findings else None
    cut = len(findings) >= MAX_FAILURES
    return Reading(findings, pattern.stage, clean=clean, tool=pattern.name, category=category, cut_short=cut)


def _read_document(output: str | bytes) -> tuple[str, Reading] | None:
    """Read a JUnit XML or SARIF report, and return its failures as lines of text with the reading.

    Returns None for any other output. Raises BadInput for a report that is too large or unsafe.
    """
    head = plain(decode(_as_bytes(output[:1000]))).lstrip()
    is_xml = bool(_XML.match(head))
    if not is_xml and not _SARIF.match(head):
        return None
    if len(output) > MAX_REPORT_BYTES:
        raise BadInput(f"this report is larger than {MAX_REPORT_BYTES // 2**20} MB")
    data = _as_bytes(output)
    reading = junit.read_report(data) if is_xml else sarif.read_report(decode(data).encode())
    if reading is None:
        return None
    reading.tool = "junit" if is_xml else "sarif"
    return _as_lines(reading), reading


def fingerprint(stage: Stage | None, failures: Sequence[Failed]) -> str:
    """Return a hash that is equal for the same failures, whatever their order and noise."""
    parts = sorted({" ".join(denoise(f"{failure.id} :: {failure.message}").split()) for failure in failures})
    return _digest("\n".join((stage or "", *parts)), 8)


def failures_of(findings: Sequence[ParsedFailure], patterns: Sequence[Pattern]) -> list[Failed]:
    """Return one failure for each id, with all of its messages joined."""
    messages: dict[str, set[str]] = {}
    for finding in findings[:MAX_FAILURES]:
        # Noise varies in length, so the message is cut only after the noise is masked.
        message = denoise(_without_user_noise(finding.message[:_READ], patterns))[:_COMPARED].strip()
        messages.setdefault(_cut(finding.id.strip(), MAX_ID), set()).add(message)
    joined = {name: "\n".join(sorted(filter(None, messages[name]))) for name in messages}
    return [Failed(name, _cut(message, MAX_MESSAGE)) for name, message in joined.items()]


def compact(result: Triage) -> Triage:
    """Replace the messages after the first few by hashes, which are enough to tell failures apart."""
    rest = result.failures[_WHOLE_MESSAGES:]
    result.failures[_WHOLE_MESSAGES:] = [Failed(each.id, f"#{hash32(each.message):06x}"[:7]) for each in rest]
    return result


def _cut(text: str, limit: int) -> str:
    """Shorten the text. A digest keeps two texts distinct if they differ only in the part that is cut."""
    return text if len(text) <= limit else f"{text[: limit - 72]} …#{_digest(text, 3)}… {text[-60:]}"


def _digest(text: str, size: int) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()


def _without_user_noise(message: str, patterns: Sequence[Pattern]) -> str:
    for pattern in patterns:
        if pattern.noise:
            message = "\n".join(pattern.noise.sub("<noise>", line) for line in message.split("\n"))
    return message
