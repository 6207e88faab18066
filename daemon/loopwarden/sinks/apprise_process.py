"""Sends one message through Apprise: JSON on standard input, the result on standard output.

The script prints a line as each recipient accepts the message. After a failure, its last line is the cause.
Apprise gets a process of its own because it is large, blocks, and cannot be interrupted.
"""

import json
import logging
import re
import sys
from bisect import bisect_right
from collections import Counter
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

if TYPE_CHECKING:
    from apprise import NotifyBase

BAD_URL = 78
REACHED = "reached "
"""Starts the line that names a recipient who has the message."""
_LIST_POSITIONS = range(1000)
_CUT = "\n[cut to fit]\n"
_TITLE_MARKUP = 32
"""Room for what Apprise puts around a title that it moves into the body."""


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(record.getMessage())


def mask_url_parts(url: str, text: str) -> str:
    """Masks every part of the URL in the text, because any part of an Apprise URL can be the secret."""
    written = re.split(r"[/:@?&=,#\s]+", url.partition("://")[2])
    parts = sorted({*written, *map(unquote, written)} - {""}, key=len, reverse=True)
    patterns = [re.escape(part) if len(part) > 5 else rf"(?<!\w){re.escape(part)}(?!\w)" for part in parts]
    return re.sub("|".join(patterns), "***", text, flags=re.IGNORECASE) if parts else text


def fit_to_limit(service: "NotifyBase", title: str, body: str, ending: str) -> str:
    """Joins body and ending within the service's limit. The ending says what to do, so the body is cut."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    markup = service.resolve_format(NotifyFormat.TEXT)

    def size(text: str) -> int:
        # Some services count bytes, and escaping makes a text longer.
        return len(convert_between(NotifyFormat.TEXT, markup, text).encode())

    shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    room = service.body_maxlen - (size(title) + _TITLE_MARKUP if shares_room else 0)
    if size(whole := f"{body}\n{ending}".rstrip()) <= room:
        return whole
    # In something as short as an SMS, what happened matters more than the next step.
    tail = _CUT + ending if size(_CUT + ending) <= room / 2 else _CUT.rstrip()
    length = bisect_right(range(1, min(len(body), room) + 1), room, key=lambda n: size(body[:n] + tail))
    return body[:length] + tail if length else whole


def _names_a_recipient(key: object) -> bool:
    """A service's key for a recipient is an address, a chat's number, or only a position in its list."""
    if isinstance(key, tuple):
        return all(each is None or _names_a_recipient(each) for each in key)
    return isinstance(key, str) or (isinstance(key, int) and key not in _LIST_POSITIONS)


def track_recipients(service: "NotifyBase", reached: set[str], account: str | None) -> None:
    """Makes the service skip the recipients in ``reached``, and print each new one that it reaches.

    Apprise's services ask ``is_delivered`` before each recipient and call ``mark_delivered`` after it.
    Apprise itself remembers the answers only for the length of one call.
    ``account`` identifies the service apart from its recipients, if anything does.
    """
    send, piece = service.send, 0

    def name_of(key: object, per_message: bool) -> str:
        # A recipient keeps its name when others are taken out of the URL. A position in the list does not.
        scope = (_names_a_recipient(key) and account) or service.url(privacy=True)
        recipient = "everyone" if type(key) is object else key
        return sha256(repr((scope, None if per_message else piece, recipient)).encode()).hexdigest()[:16]

    def is_delivered(key: object, per_message: bool = False) -> bool:
        # Apprise asks about a piece of a split message before it says which piece, so `send_piece` decides.
        return type(key) is not object and name_of(key, per_message) in reached

    def mark_delivered(key: object, per_message: bool = False) -> None:
        reached.add(name := name_of(key, per_message))
        print(REACHED + name, flush=True)

    def send_piece(*arguments: Any, **options: Any) -> bool:
        nonlocal piece
        piece = options.get("index", 0)
        return name_of(object(), False) in reached or bool(send(*arguments, **options))

    vars(service).update(is_delivered=is_delivered, mark_delivered=mark_delivered, send=send_piece)


def main() -> int:
    import apprise

    request, warnings = json.load(sys.stdin), _WarningCollector()
    logging.getLogger("apprise").addHandler(warnings)
    services = apprise.Apprise()
    if not services.add(request["url"]):
        print("Apprise cannot use this URL: its service is unknown here, or a part of it is wrong")
        return BAD_URL
    delivered, accounts = True, Counter(service.url_id() for service in services)
    for service in services:
        account = service.url_id()
        track_recipients(service, set(request["reached"]), account if accounts[account] == 1 else None)
        body = f"{request['body']}\n{request['ending']}"
        if not re.search(r"[?&]overflow=(split|upstream)", request["url"], re.IGNORECASE):
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
            body = fit_to_limit(service, request["title"], request["body"], request["ending"])
        # The body is declared as text, so Apprise escapes it for the services that read HTML or Markdown.
        sent = apprise.Apprise(service).notify(
            body, request["title"], request["type"], apprise.NotifyFormat.TEXT
        )
        delivered &= bool(sent)
    if delivered:
        return 0
    cause = mask_url_parts(request["url"], " ".join(dict.fromkeys(warnings.seen)))
    print(cause or "Apprise could not send it")
    return 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        # A traceback could quote the URL.
        sys.exit(f"Apprise crashed: {type(error).__name__}")
