"""Sends one message through Apprise: JSON on standard input, the cause of a failure on standard output.

It is a process of its own because Apprise is large, blocks, and cannot be interrupted.
"""

import json
import logging
import re
import sys
from urllib.parse import unquote

BAD_URL = 78


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(record.getMessage())


def without_parts_of(url: str, text: str) -> str:
    """Any part of an Apprise URL can be the secret."""
    written = re.split(r"[/:@?&=,#\s]+", url.partition("://")[2])
    parts = sorted({*written, *map(unquote, written)} - {""}, key=len, reverse=True)
    patterns = [re.escape(part) if len(part) > 5 else rf"(?<!\w){re.escape(part)}(?!\w)" for part in parts]
    return re.sub("|".join(patterns), "***", text, flags=re.IGNORECASE) if parts else text


def main() -> int:
    import apprise

    request, warnings = json.load(sys.stdin), _Warnings()
    logging.getLogger("apprise").addHandler(warnings)
    services = apprise.Apprise()
    if not services.add(request["url"]):
        print("Apprise cannot use this URL: its service is unknown here, or a part of it is wrong")
        return BAD_URL
    # Declared as text, it is escaped for the services that read HTML or Markdown.
    if services.notify(request["body"], request["title"], request["type"], apprise.NotifyFormat.TEXT):
        return 0
    print(
        without_parts_of(request["url"], " ".join(dict.fromkeys(warnings.seen)))
        or "Apprise could not send it"
    )
    return 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        # A traceback could quote the URL.
        sys.exit(f"Apprise crashed: {type(error).__name__}")
