"""Takes logs and reports out of the gzip, zip and tar files that forges wrap them in, all in memory."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath

from loopwarden.errors import BadInput
from loopwarden.evidence.text import word_set

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_FILES = 10_000
_MAX_NESTING = 3
_CHUNK = 2**14
_GZIP = b"\x1f\x8b\x08"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
RESULT_SUFFIXES = word_set(".xml .junit .trx .sarif .json .log .out .tap .gz .tgz .zip .tar")
# A suffix that starts with a digit is a version or a rotation, as in `tests (3.12)` and `test.log.1`.
_OTHER_TEXT = re.compile(r"|\.(?:txt|text|output|stdout|stderr|err|jsonl|ndjson|\d.*)")
# zipfile raises RuntimeError for a password or an unknown method, and the others for damage.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def is_archive(data: bytes) -> bool:
    return data.startswith((_GZIP, *_ZIP)) or data[257:263] in (b"ustar\0", b"ustar ")


def may_hold_results(path: str) -> bool:
    """True if a file in an archive or a folder is named like a log or a report, not a picture or a page."""
    file = PurePosixPath(path)
    suffix = file.suffix.lower()
    return (suffix in RESULT_SUFFIXES or bool(_OTHER_TEXT.fullmatch(suffix))) and not file.name.startswith(
        "."
    )


def _is_wanted(path: str, size: int) -> bool:
    """A step may log nothing, but an empty report is one that was never finished."""
    return may_hold_results(path) and (size > 0 or path.lower().endswith(".xml"))


def unpack(data: bytes) -> list[bytes]:
    """Return the logs and reports in an archive, or the data itself if it is no archive.

    Raises BadInput for an archive that is damaged or past the limits.
    """
    try:
        return list(_Unpacker().files(data, _MAX_NESTING))
    except _DAMAGE as error:
        raise BadInput(f"this archive cannot be unpacked: {error}") from error


class _Unpacker:
    """Counts what has been unpacked, so that archives inside an archive share its limits."""

    def __init__(self) -> None:
        self._bytes = self._files = 0

    def files(self, data: bytes, nesting: int) -> Iterator[bytes]:
        if not is_archive(data):
            yield data
            return
        if not nesting:
            raise BadInput(f"this archive holds others, more than {_MAX_NESTING} levels deep")
        members = self._gzip if data.startswith(_GZIP) else self._zip if data.startswith(_ZIP) else self._tar
        for member in members(data):
            yield from self.files(member, nesting - 1)

    def _count(self, size: int, files: int = 0) -> None:
        self._bytes, self._files = self._bytes + size, self._files + files
        if self._bytes > MAX_UNPACKED_BYTES:
            raise BadInput(f"this archive unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB")
        if self._files > MAX_FILES:
            raise BadInput(f"this archive holds more than {MAX_FILES:,} files")

    def _gzip(self, data: bytes) -> list[bytes]:
        members, at = [], 0
        while data.startswith(_GZIP, at):
            self._count(0, files=1)
            inflater, member = zlib.decompressobj(wbits=31), io.BytesIO()
            while not inflater.eof:
                if not (chunk := data[at : at + _CHUNK]):
                    raise EOFError("it is cut off")
                self._count(member.write(inflater.decompress(chunk)))
                at += len(chunk) - len(inflater.unused_data)
            members.append(member.getvalue())
        # GitLab packs a job's reports as one gzip member each. The members of a log are parts of one text.
        return members if members[0].lstrip()[:1] == b"<" else [b"".join(members)]

    def _zip(self, data: bytes) -> Iterator[bytes]:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # GitHub gives a job's log twice: whole as 0_JOB.txt, and step by step in the folder JOB.
            jobs = {job[1] for name in archive.namelist() if (job := re.fullmatch(r"\d+_(.+)\.txt", name))}
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir()
                and _is_wanted(member.filename, member.file_size)
                and member.filename.rpartition("/")[0] not in jobs
            ]
            self._count(sum(member.file_size for member in members), len(members))
            for member in members:
                # Only deflate can be unpacked a bounded piece at a time.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise BadInput("this archive is compressed with a method other than deflate")
                with archive.open(member) as file:
                    yield file.read(member.file_size)

    def _tar(self, data: bytes) -> Iterator[bytes]:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                self._count(0, files=1)
                if member.isfile() and not member.issparse() and _is_wanted(member.name, member.size):
                    yield data[member.offset_data : member.offset_data + member.size]
