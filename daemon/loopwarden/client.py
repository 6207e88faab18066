"""The daemon's HTTP API, with one method for each route.

Like everything that it imports, this module needs only the standard library, so commands start fast.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, urlsplit

from loopwarden import locations, responses
from loopwarden.connection import DaemonSocket, DaemonUrl, decode_json
from loopwarden.errors import Unreachable, UsageError
from loopwarden.responses import Json

__all__ = ["Client", "Json", "LoopRef", "about", "loop_or_folder", "only", "readiness_at", "spelt"]

LoopRef = str | Path | None
"""A loop's full or short name, or a folder. None means ``$LOOPWARDEN_LOOP``, or else the current folder."""
_SILENT_SECONDS = 30
"""The daemon writes to an idle stream every few seconds, so a longer silence means a dead connection."""


class Client:
    """Talks to a daemon. An answer with a single key is returned as that value."""

    def __init__(
        self,
        state_dir: Path | None = None,
        autostart: bool = True,
        timeout: float = 60,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        """With ``url`` and ``token`` it uses TCP, and otherwise the unix socket in ``state_dir``.

        If no daemon runs there, a request starts one, unless ``autostart`` or that setting is off.
        """
        if token and not url:
            raise UsageError("a token is for TCP, so give the daemon's `url` too")
        self.state_dir = state_dir or (Path() if url else locations.state_dir())
        self._socket = DaemonUrl(url, token) if url else DaemonSocket(self.state_dir, autostart)
        self._timeout = timeout

    # Events

    def emit(self, events: Iterable[Mapping[str, object]]) -> list[responses.OutcomeJson]:
        """Send events, and return one outcome for each, in order."""
        return list(self.post("/v1/events", list(events))["outcomes"])

    def emit_lines(self, lines: Iterable[bytes]) -> list[responses.OutcomeJson]:
        """Like ``emit``, for events that are already JSON. A malformed line gets a ``rejected`` outcome."""
        return list(self.post("/v1/events", b"\n".join(lines), format="jsonl")["outcomes"])

    def outcomes(
        self, loop: LoopRef = None, *, after: str | None = None, follow: bool = False
    ) -> Iterator[responses.OutcomeJson]:
        """Yield the retained outcomes of one loop or of all, oldest first. ``after`` is a stream id."""
        return self.lines("/v1/outcomes", **_filter(loop), after=after, follow=follow, format="jsonl")

    def notices(
        self, loop: LoopRef = None, *, after: str | None = None, follow: bool = False
    ) -> Iterator[responses.NoticeJson]:
        """Like ``outcomes``. With ``follow``, either one keeps waiting for new entries."""
        return self.lines("/v1/notices", **_filter(loop), after=after, follow=follow, format="jsonl")

    def follow_notices(self, after: str = "0-0") -> Iterator[tuple[str, responses.NoticeJson]]:
        """Yield every loop's notices for ever, each with the stream id from which to go on after it."""
        events = {"Accept": "text/event-stream", "Last-Event-ID": after}
        pieces = self._socket.request("GET", "/v1/notices", {}, timeout=_SILENT_SECONDS, headers=events)
        for line in _lines_in(pieces):
            field, _, value = line.partition(b": ")
            if field == b"id":
                after = value.decode()
            elif field == b"data":
                yield after, decode_json([value])

    def deliver_webhook(self, name: str, headers: Mapping[str, str], body: bytes) -> str:
        """Deliver a signed webhook as its forge would, and return the id under which it was stored."""
        path = f"/webhooks/{_segment(name)}"
        answer = self._socket.request("POST", path, {}, body, timeout=self._timeout, headers=headers)
        return str(decode_json(answer)["accepted"])

    # Loops

    def loop_name(self, name: LoopRef = None) -> str:
        """Return a loop's full name. Only here may a string also be a folder: see ``loop_or_folder``."""
        loop = name if isinstance(name, Path) else loop_or_folder(name)
        return str(self.get("/v1/name", **_query(loop))["loop"])

    def loops(self, *, mine: bool = False) -> list[responses.LoopJson]:
        """Here and in ``inbox`` and ``digest``, ``mine`` keeps only the loops of the daemon's person."""
        return list(self.get("/v1/loops", mine=mine)["loops"])

    def loop(self, loop: LoopRef = None) -> responses.LoopJson:
        """Return one loop's status, or raise ``BadInput`` if it has had no event."""
        return cast(responses.LoopJson, self.get("/v1/loops", **_query(loop))["loops"][0])

    def check(
        self, loop: LoopRef = None, *, warn_edits: int | None = None, stop_edits: int | None = None
    ) -> responses.LoopJson:
        """Like ``loop``, but an unknown loop is ``ok``, and a stopped loop's report is written first."""
        status = self.get("/v1/check", **_query(loop), warn_edits=warn_edits, stop_edits=stop_edits)
        return cast(responses.LoopJson, status)

    def history(self, loop: LoopRef = None) -> responses.HistoryJson:
        return cast(responses.HistoryJson, self.get("/v1/history", **_query(loop)))

    def report(self, loop: LoopRef = None) -> responses.ReportJson:
        return cast(responses.ReportJson, self.get("/v1/report", **_query(loop)))

    def receipt(self, loop: LoopRef = None) -> responses.ReceiptJson:
        return cast(responses.ReceiptJson, self.get("/v1/receipt", **_query(loop)))

    def hints(self, loop: LoopRef = None) -> list[str]:
        """Return the advice and earlier solutions to give an agent that starts afresh."""
        return list(self.get("/v1/hints", **_query(loop))["hints"])

    def spent(self, loop: LoopRef = None) -> responses.SpentJson:
        """Return how much of its budget a declared loop has used."""
        return cast(responses.SpentJson, self.get("/v1/spent", **_query(loop)))

    def spend(self, since: str = "7d", *, mine: bool = False) -> responses.SpendReportJson:
        """Return the tokens and cost of all loops in a period, by loop and by day."""
        return cast(responses.SpendReportJson, self.get("/v1/spend", since=since, mine=mine))

    def heard(self, loop: LoopRef = None) -> list[responses.HeardNoticeJson]:
        """Return a loop's latest notices, newest first, and who has heard each."""
        return list(self.get("/v1/heard", **_query(loop))["notices"])

    def variables(self, loop: LoopRef = None) -> dict[str, str]:
        """Return the shell variables that ``check --env`` prints."""
        return dict(self.get("/v1/variables", **_query(loop)))

    def export_alarm(self, loop: LoopRef = None) -> list[Json]:
        """Return the lines that ``wrong --export`` writes."""
        return list(self.get("/v1/alarm", **_query(loop))["lines"])

    def solve(
        self,
        loop: LoopRef = None,
        *,
        solution: str,
        why: str = "",
        prevention: str = "",
        by: str = "",
        follow_ups: Iterable[str] = (),
    ) -> responses.SolvedJson:
        account = {"solution": solution, "why": why, "prevention": prevention, "by": by}
        body = {**account, "follow_ups": list(follow_ups)}
        return cast(responses.SolvedJson, self.post("/v1/solve", body, **_query(loop)))

    def digest(self, since: str = "12h", *, mine: bool = False) -> responses.DigestJson:
        return cast(responses.DigestJson, self.get("/v1/digest", since=since, mine=mine))

    def flaky(self, repository: str | None = None, since: str | None = None) -> list[responses.FlakyTestJson]:
        """Return the tests that failed and passed on the same code, in one repository or in all."""
        return list(self.get("/v1/flaky", repository=repository, since=since)["flaky"])

    def failures(self, repository: str | None = None, since: str = "7d") -> list[responses.CauseJson]:
        """Return the causes of red heads and of failed scheduled runs, the costliest first."""
        return list(self.get("/v1/failures", repository=repository, since=since)["failures"])

    # Files

    def track(
        self, file: Path, *, warn_edits: int | None = None, stop_edits: int | None = None
    ) -> responses.OutcomeJson:
        """Count one edit of a file."""
        limits = {"warn_edits": warn_edits, "stop_edits": stop_edits}
        body = {"path": spelt(file), "folder": spelt(Path()), **limits}
        return cast(responses.OutcomeJson, self.post("/v1/track", body))

    def rollback(self, file: Path, folder: Path = Path()) -> responses.RollbackJson:
        """Restore a file to the start of its loop's episode. ``folder`` is where the caller works."""
        body = {"path": spelt(file), "folder": spelt(folder)}
        return cast(responses.RollbackJson, self.post("/v1/rollback", body))

    def watches(self) -> list[responses.WatchJson]:
        return list(self.get("/v1/watches")["watches"])

    def add_watch(self, folder: Path, **settings: object) -> responses.WatchJson:
        """``settings`` are the keys of a ``[[watch]]`` table. The first scan goes on in the background."""
        return cast(responses.WatchJson, self.post("/v1/watches", {"path": spelt(folder), **settings}))

    def remove_watch(self, folder: Path) -> str:
        return str(self.post("/v1/watches/remove", {"path": spelt(folder)})["removed"])

    # Agents

    def agents(self) -> list[responses.AgentJson]:
        """Return when each agent client last called a hook."""
        return list(self.get("/v1/agents")["clients"])

    def hook(self, client: str, payload: Mapping[str, object]) -> Json:
        """Send a hook's payload as that agent client would. The reply is empty if there is nothing to say."""
        path, body = f"/v1/hooks/{_segment(client)}", json.dumps(payload).encode()
        reply = b"".join(self._socket.request("POST", path, {}, body, timeout=self._timeout))
        return dict(decode_json([reply or b"{}"]))

    def take_notices(self, loop: LoopRef = None, *, wait: float = 0) -> responses.AgentNoticesJson:
        """Take the notices that a loop's agent has not seen, waiting up to ``wait`` seconds for the first."""
        query = _query(loop) if isinstance(loop, Path) else _query(Path()) | _query(loop)
        return cast(responses.AgentNoticesJson, self.post("/v1/agents/next", wait=wait, **query))

    # The inbox and Loop Cards

    def inbox(self, *, mine: bool = False) -> list[responses.InboxItemJson]:
        return list(self.get("/v1/inbox", mine=mine)["items"])

    def add_to_inbox(self, item: Mapping[str, object]) -> responses.InboxItemJson:
        """Adding an item again returns the stored one, with the person's answer once there is one."""
        return cast(responses.InboxItemJson, self.post("/v1/inbox", item))

    def answer_inbox(
        self, item_id: str, action: str, *, reason: str = "", max: int | None = None
    ) -> responses.AnsweredItemJson:
        """If this raises ``Unreachable``, the answer may have been taken all the same."""
        path = f"/v1/inbox/{_segment(item_id)}/{_segment(action)}"
        return cast(responses.AnsweredItemJson, self.post(path, {"reason": reason, "max": max}))

    def offers(self, loop: LoopRef = None) -> responses.LoopOffersJson:
        """Return the answers that can work for a loop now, whether or not it is in the inbox."""
        return cast(responses.LoopOffersJson, self.get("/v1/answers", **_query(loop)))

    def answer_loop(
        self, loop: LoopRef, action: str, *, reason: str = "", max: int | None = None
    ) -> responses.AnswerResultJson:
        """Like ``answer_inbox``. Unlike the event of the same name, this also lets a card go on."""
        reply = self.post(f"/v1/answers/{_segment(action)}", {"reason": reason, "max": max}, **_query(loop))
        return cast(responses.AnswerResultJson, reply)

    def withdraw_from_inbox(self, item_id: str) -> None:
        self.post(f"/v1/inbox/{_segment(item_id)}/withdraw")

    def refresh_cards(self) -> None:
        """Tell the daemon that a card was approved or revoked."""
        self.post("/v1/cards/refresh")

    # Sinks and schedules

    def sinks(self) -> list[responses.SinkJson]:
        return list(self.get("/v1/sinks")["sinks"])

    def test_sinks(self, sink: str | None = None) -> list[responses.DeliveryJson]:
        """Send a test notice to one sink or to all."""
        return list(self.post("/v1/sinks/test", {"sink": sink})["attempts"])

    def dead_letters(self, sink: str | None = None) -> list[responses.DeadLetterJson]:
        """Return the messages that could not be delivered and were set aside."""
        return list(self.get("/v1/sinks/failed", sink=sink)["failed"])

    def retry_dead_letters(
        self, sink: str | None = None, ids: Iterable[str] = ()
    ) -> list[responses.DeliveryJson]:
        return list(self.post("/v1/sinks/retry", {"sink": sink, "ids": list(ids)})["attempts"])

    def discard_dead_letters(self, sink: str | None = None, ids: Iterable[str] = ()) -> int:
        return int(self.post("/v1/sinks/discard", {"sink": sink, "ids": list(ids)})["discarded"])

    def schedules(self) -> list[responses.ScheduleJson]:
        return list(self.get("/v1/schedules")["schedules"])

    # The daemon itself

    def running(self) -> bool:
        """True if a daemon is listening. This never starts one."""
        if connection := self._socket.connect():
            connection.close()
        return connection is not None

    def ping(self) -> None:
        """Return once the daemon answers, after starting it if need be."""
        self.get("/healthz")

    def daemon(self) -> responses.DaemonJson:
        return cast(responses.DaemonJson, self.get("/v1/daemon"))

    def diagnoses(self, *, fresh: bool = False) -> list[responses.DiagnosisJson]:
        """Return what the daemon finds of its own health. With ``fresh``, it asks the forges again."""
        return list(self.get("/v1/diagnoses", fresh=fresh)["diagnoses"])

    def metrics(self) -> str:
        """Return the metrics in Prometheus' text format."""
        return b"".join(self._socket.request("GET", "/metrics", {}, timeout=self._timeout)).decode()

    def dashboard_link(self) -> responses.DashboardLinkJson:
        return cast(responses.DashboardLinkJson, self.post("/v1/dashboard/link"))

    def pause(self, length: str | float | None = None) -> responses.PauseJson:
        """Deny nothing for ``length`` (seconds, or text such as "2h"), or until ``unpause``."""
        return cast(responses.PauseJson, self.post("/v1/pause", {"length": length}))

    def unpause(self) -> responses.PauseJson:
        return cast(responses.PauseJson, self.post("/v1/unpause"))

    def reload(self) -> None:
        """Have the daemon read its settings again. If they are faulty, this raises ``BadSettings``."""
        self.post("/v1/reload")

    def shutdown(self) -> int:
        """Ask the daemon to stop, and return its process id without waiting."""
        return int(self.post("/v1/shutdown")["pid"])

    # Any route

    def get(self, path: str, **query: object) -> Any:
        return decode_json(self._socket.request("GET", path, query, timeout=self._timeout))

    def post(self, path: str, body: object = None, **query: object) -> Any:
        """``body`` is sent as JSON, unless it is bytes."""
        content = body if isinstance(body, bytes) else json.dumps({} if body is None else body).encode()
        return decode_json(self._socket.request("POST", path, query, content, timeout=self._timeout))

    def lines(self, path: str, **query: object) -> Iterator[Any]:
        """Yield the objects of a JSON Lines answer as they arrive, with no time limit."""
        yield from map(json.loads, _lines_in(self._socket.request("GET", path, query, timeout=None)))


def readiness_at(address: str, timeout: float = 5) -> responses.ReadinessJson:
    """Ask the daemon at ``HOST:PORT`` or a URL whether it is ready. That route needs no token."""
    import http.client

    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(kind(url.netloc, timeout=timeout)) as connection:
            connection.request("GET", f"{url.path.rstrip('/')}/readyz")
            answer = json.load(connection.getresponse())
        return {"store": answer["store"], "ok": answer["ok"], "failing": answer["failing"]}
    except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException) as error:
        raise Unreachable(str(error)) from None


def loop_or_folder(text: str | None) -> str | Path:
    """Read a loop as a person types it: ``.``, ``..`` and a directory's path are folders, the rest names."""
    text = text or os.environ.get("LOOPWARDEN_LOOP") or "."
    is_folder = text in (".", "..") or (text.startswith(("/", "./", "../")) and Path(text).is_dir())
    return Path(text) if is_folder else text


def about(name: str | None) -> dict[str, str]:
    """The query that names a loop to ``Client.get``; by default, the current folder's loop."""
    return _query(loop_or_folder(name))


def only(name: str | None) -> dict[str, str]:
    """Like ``about``, for a route that covers all loops by default."""
    return about(name) if name else {}


def spelt(path: Path) -> str:
    """A path as the daemon takes it: absolute, with bytes that are not UTF-8 escaped."""
    return os.fsencode(path.absolute()).decode(errors="backslashreplace")


def _lines_in(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *whole, rest = (rest + piece).split(b"\n")
        yield from filter(None, whole)


def _query(loop: LoopRef) -> dict[str, str]:
    loop = loop or loop_or_folder(None)
    return {"folder": spelt(loop)} if isinstance(loop, Path) else {"loop": loop}


def _filter(loop: LoopRef) -> dict[str, str]:
    return _query(loop) if loop else {}


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")
