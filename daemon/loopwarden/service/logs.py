"""Log lines for a terminal or for the journal."""

import logging
import os
import sys

from loopwarden.evidence.secrets import mask_secrets

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _Lines(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__("%(message)s" if journal else "%(asctime)s %(levelname)-7s %(message)s", "%F %T")
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        text = mask_secrets(super().format(record))
        lines = ["".join(each if each.isprintable() else " " for each in line) for line in text.splitlines()]
        # The journal adds the time itself, and reads each line's priority from its prefix.
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 2)}>" if self._journal else ""
        return "\n".join(prefix + line for line in lines)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(journal=_is_the_journal()))
    # Libraries log addresses that hold tokens, so only their warnings get through.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("loopwarden").setLevel(level.upper())


def _is_the_journal() -> bool:
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
