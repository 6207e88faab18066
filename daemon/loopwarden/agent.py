"""Guards an agent of your own: report what it does, ask before it acts, and follow its notices.

This module needs only the standard library. Like the hooks it fails open: while the daemon cannot be used, a
warning is logged and everything is allowed.
"""

import json
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from uuid import uuid4

from loopwarden.client import Client
from loopwarden.errors import BadInput, CannotWrite, LoopwardenError, Unreachable, explaining_os_errors
from loopwarden.model.names import short
from loopwarden.responses import HALTING_VERDICTS, LoopJson, NoticeJson, OutcomeJson, VerdictName

__all__ = ["Agent", "Ruling"]

log = logging.getLogger(__name__)

_MOST_UNSENT = 500
_MOST_UNSENT_BYTES = 8 * 2**20
_RETRY_SECONDS = 0.5
_ALARMS = ("warn", *HALTING_VERDICTS)
_QUESTIONS = ("intent", "claim", "reset")
"""These are never sent late, because by then the agent has gone ahead without the answer."""


@dataclass(frozen=True)
class Ruling:
    """The daemon's answer to one call. It is true if the call is allowed."""

    allowed: bool = True
    """False if the edit or command must not be made, or if a claim, a reset or an ack is refused."""
    verdict: VerdictName = "ok"
    rule: str | None = None
    reason: str = ""
    next: str = ""
    """What the agent should do now, if the verdict is ``warn``, ``stop`` or ``escalate``."""
    notice: str | None = None
    """The id of that verdict's notice, or of an untaken one. Acknowledge it once the agent has been told."""
    error: str | None = None
    """Why the call was not judged: the daemon could not be used, or it rejected the event."""

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def halts(self) -> bool:
        """True on a ``stop`` or an ``escalate``."""
        return self.verdict in HALTING_VERDICTS


class Agent:
    """One agent in one loop. Threads may share it."""

    def __init__(
        self,
        loop: str,
        name: str = "agent",
        *,
        url: str | None = None,
        token: str | None = None,
        state_dir: str | Path | None = None,
        owner: str | None = None,
        timeout: float = 5,
    ) -> None:
        """
        ``loop`` is any name for this line of work, and ``name`` is the agent's name in the timeline. ``url``
        and ``token`` reach a daemon over TCP; without them the socket in ``state_dir`` is used. ``owner`` is
        the person whose notices these are. ``timeout`` is the longest wait for an answer, in seconds.
        """
        self.loop = loop
        self.name = name
        self._owner = owner
        folder = Path(state_dir).expanduser() if state_dir else None
        self._client = Client(folder, autostart=False, timeout=timeout, url=url, token=token)
        self._unsent: list[bytes] = []
        self._sending = threading.Lock()
        self._last_fault = ""
        self._followed: tuple[str, Path, str] | None = None
        """The id of the notice that ``follow`` yielded last, the cursor file, and the notice's position."""

    def ask(self, *, path: str | Path | None = None, command: str | None = None) -> Ruling:
        """Ask before editing a file or running a command. Do not go ahead if the ruling is false."""
        return self._send("intent", path=path, command=command)

    def edit(
        self, path: str | Path, old: str | None = None, new: str | None = None, *, ok: bool = True
    ) -> Ruling:
        """Report an edit, with the replaced text and its replacement. ``ok`` is false if it did not apply."""
        return self._send("edit", path=path, old=old, new=new, ok=ok)

    def command(self, command: str, output: str = "", exit_code: int | None = None) -> Ruling:
        """Report a shell command that has ended. Test results are read from its output."""
        return self._send("command", command=command, output=output, exit_code=exit_code)

    def tool(self, name: str, input: object = None, output: object = None, *, ok: bool = True) -> Ruling:
        """Report any other call, so that repeating it is noticed."""
        return self._send("tool", name=name, input=input, output=output, ok=ok)

    def turn(
        self, *, tools: int | None = None, tokens: int = 0, cost: float = 0, model: str | None = None
    ) -> Ruling:
        """Report one turn of the model: how many tools it called, and what it spent."""
        return self._send("turn", tools=tools, tokens=tokens, cost=cost, model=model)

    def claim(self, text: str) -> Ruling:
        """Report the agent's last words. The ruling is false if they claim a success that nothing shows."""
        return self._send("claim", text=text)

    def reset(self, reason: str) -> Ruling:
        """Recover from a stop, with a new approach. Only a person can lift an escalation."""
        return self._send("reset", reason=reason)

    def status(self) -> Ruling:
        """Say where the loop stands, without reporting anything."""
        try:
            status = self._client.check(self.loop)
        except LoopwardenError as error:
            return self._unguarded(error)
        return _ruling_from(status)

    def ack(self, notice: NoticeJson | str | None) -> Ruling:
        """Say that a notice has been acted on, so that no person is called for it. This lifts no stop.

        None, which is the ``notice`` of a ruling that has none, acknowledges nothing.
        """
        if notice is None:
            return Ruling()
        notice_id = notice if isinstance(notice, str) else notice["id"]
        ruling = self._send("ack", notice=notice_id)
        if (followed := self._followed) and followed[0] == notice_id and not ruling.error:
            with suppress(CannotWrite):  # ``follow`` raises this when it goes on.
                _save_position(*followed[1:])
        return ruling

    def follow(self, cursor: str | Path, loops: str | Iterable[str] = ()) -> Iterator[NoticeJson]:
        """Yield notices for ever, from where the file ``cursor`` says that the last run left off.

        With no such file, this starts at the oldest notice that is retained. A notice counts as handled once
        it is acknowledged or the next one is asked for, so after a crash the last one can come again.
        ``loops`` are names or patterns such as ``github.com/acme/*``, and default to the agent's own loop.
        This waits out an outage, but raises ``BadInput`` for a wrong token or a damaged cursor.
        """
        file, patterns = Path(cursor).expanduser(), [loops] if isinstance(loops, str) else list(loops)
        position = _load_position(file)
        while True:
            try:
                self._catch_up()
                for at, notice in self._client.follow_notices(position):
                    if _is_wanted(notice["loop"], patterns) if patterns else notice["loop"] == self.loop:
                        self._followed = notice["id"], file, at
                        yield notice
                        self._catch_up()  # The cursor must not pass a notice whose `ack` was not delivered.
                        _save_position(file, at)
                    position = at
            except CannotWrite:
                raise
            except Unreachable as error:
                self._warn(f"waiting for the daemon: {error}")
            time.sleep(_RETRY_SECONDS)

    def _catch_up(self) -> None:
        """Wait until the events that were kept during an outage have been sent."""
        while self._unsent:
            try:
                self._deliver([], keep=False)
            except Unreachable:
                time.sleep(_RETRY_SECONDS)

    def _send(self, type_: str, **fields: object) -> Ruling:
        event = {"type": type_, "loop": self.loop, "id": uuid4().hex, "time": datetime.now(UTC).isoformat()}
        sender = {"actor": self.name, "source": "agent", "owner": self._owner}
        given = {key: value for key, value in (event | sender | fields).items() if value is not None}
        try:
            line = json.dumps(given, default=_as_text, skipkeys=True).encode()
            outcome = self._deliver([line], keep=type_ not in _QUESTIONS)[-1]
        except Exception as error:  # Whatever answers at that address, the agent must not fail for it.
            return self._unguarded(error)
        self._last_fault = ""
        return self._ruling_on(outcome)

    def _deliver(self, lines: list[bytes], keep: bool) -> list[OutcomeJson]:
        """Send the lines after those that were missed. An event has an id, so a second copy is harmless."""
        with self._sending:
            missed, self._unsent = self._unsent, []
            try:
                return self._client.emit_lines(missed + lines)
            except LoopwardenError as error:
                missed += lines if keep and isinstance(error, Unreachable) else []
                self._unsent = missed[-_MOST_UNSENT:]
                while sum(map(len, self._unsent)) > _MOST_UNSENT_BYTES:
                    del self._unsent[0]
                raise

    def _ruling_on(self, outcome: OutcomeJson) -> Ruling:
        error = outcome["reason"] if outcome["status"] == "rejected" else None
        if error:
            log.warning("loopwarden rejected an event of %s: %s", self.name, error)
        refused = outcome["deny"] or (error is not None and outcome["type"] in ("reset", "ack"))
        ruling = Ruling(verdict=outcome["verdict"], rule=outcome["rule"])
        if outcome["verdict"] in _ALARMS:
            ruling = replace(ruling, notice=outcome["notice"])
            with suppress(LoopwardenError):
                ruling = _ruling_from(self._client.loop(outcome["loop"]))
        reason = outcome["reason"] if outcome["deny"] or error else ruling.reason or outcome["reason"]
        return replace(ruling, allowed=not refused, reason=reason, error=error)

    def _unguarded(self, error: Exception) -> Ruling:
        self._warn(f"{self.name} is not guarded: {error}")
        return Ruling(reason=str(error), error=str(error))

    def _warn(self, fault: str) -> None:
        """One outage gets one warning, however many calls it affects."""
        if fault != self._last_fault:
            log.warning("loopwarden: %s", fault)
        self._last_fault = fault


def _ruling_from(status: LoopJson) -> Ruling:
    """`unattended` is a call for a person. The agent gets the verdict that it would have got on time."""
    own = status.get("own_verdict") or status
    notice = status["notice"] if status["verdict"] in _ALARMS else None
    return Ruling(True, own["verdict"], own["rule"], own["summary"], own["next"], notice)


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_wanted(loop: str, patterns: list[str]) -> bool:
    return any(name == each or fnmatchcase(name, each) for name in (loop, short(loop)) for each in patterns)


def _load_position(file: Path) -> str:
    with explaining_os_errors(f"cannot read {file}"):
        position = file.read_text(errors="replace").strip() if file.exists() else ""
    if position and not all(part.isdecimal() for part in position.partition("-")[::2]):
        raise BadInput(f"{file} holds no position in the notices; remove it to start from the oldest")
    return position or "0-0"


def _save_position(file: Path, position: str) -> None:
    """The file is replaced in one step, so that a kill cannot leave half of it."""
    with explaining_os_errors(f"cannot write {file}", CannotWrite):
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{file.name}.{os.getpid()}.tmp")
        draft.write_text(f"{position}\n")
        draft.replace(file)
