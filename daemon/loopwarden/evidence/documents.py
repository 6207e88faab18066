"""Test reports that are documents and not lines of text: JUnit XML and SARIF."""

import re

from loopwarden.errors import BadInput
from loopwarden.evidence.noise import plain
from loopwarden.evidence.parsers import junit, sarif
from loopwarden.evidence.parsers.reading import Reading
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.evidence.window import clip_lines
from loopwarden.text import decode

MAX_REPORT_BYTES = 64 * 2**20
_XML = re.compile(r"<(?:\?xml|!--|!DOCTYPE (?!(?i:html))|testsuite)")
_SARIF = re.compile(r'\{\s*"(?:\$schema|version|runs)"')


def read_document(output: str | bytes) -> tuple[str, Reading] | None:
    """Read a JUnit XML or SARIF report, and return its failures as lines of text with the reading.

    Returns None for any other output. Raises BadInput for a report that is too large or unsafe.
    """
    head = decode(_as_bytes(output[:1000])).lstrip()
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
