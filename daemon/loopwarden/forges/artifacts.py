"""Finds a job's test report among a run's artifacts. Nothing is unpacked to disk."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping

from loopwarden.text import decode

MOST_ARTIFACTS = 3

_MOST_XML_BYTES = 8 * 1024 * 1024
_MOST_FILES = 2000
_REPORT_NAME = re.compile(r"junit|xunit|surefire|test|spec|report|result", re.IGNORECASE)
_WRAPPING = re.compile(r"<\?xml[^>]*>|</?testsuites\b[^>]*>")


def likely_reports(artifacts: Mapping[int, str], job: str) -> list[int]:
    """Of those named like a report, the ones whose names have most in common with the job's."""
    shared = {
        key: len(_words(name) & _words(job)) for key, name in artifacts.items() if _REPORT_NAME.search(name)
    }
    return [key for key, count in shared.items() if count == max(shared.values())][:MOST_ARTIFACTS]


def junit_in(archives: Iterable[bytes]) -> str | None:
    """One document, made of every JUnit file that holds a failure."""
    suites = [
        _WRAPPING.sub("", text)
        for archive in archives
        for text in _xml_files(archive)
        if "<testsuite" in text and ("<failure" in text or "<error" in text)
    ]
    return f"<testsuites>{''.join(suites)}</testsuites>" if suites else None


def _xml_files(archive: bytes) -> list[str]:
    texts, room = [], _MOST_XML_BYTES
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            for member in files.infolist()[:_MOST_FILES]:
                if member.filename.lower().endswith(".xml") and member.file_size <= room:
                    room -= member.file_size
                    with files.open(member) as file:
                        texts.append(decode(file.read(member.file_size)))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        pass
    return texts


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
