"""opencode's sessions: messages with their parts, in its database or as `opencode export` prints them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from loopwarden.agents.calls import HookCall
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.transcripts.reader import (
    CHUNK_BYTES,
    UNDATED,
    NumberedRecord,
    Reader,
    ReadProgress,
    SessionHeader,
    document_in,
    folder_of,
    time_of,
)
from loopwarden.text import decode_chunks


class OpencodeReader(Reader):
    """Accepts a whole export, or one message at a time."""

    client = CLIENTS["opencode"]

    @staticmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        info = record["info"]
        return _header(info) if info.text("id").startswith("ses_") and "messages" in record.raw else None

    def take(self, record: LooseJson) -> None:
        for message in record.each("messages") or [record]:
            info, parts = message["info"], message.each("parts")
            self.time = time_of(info["time"].integer("created")) or self.time
            texts = [part for part in parts if part.text("type") == "text"]
            if info.text("role") == "user":
                typed = {"message": info.raw, "parts": [part.raw for part in texts]}
                self.add(self._translate("chat.message", output=typed))
            elif info.text("role") == "assistant":
                self._take_response(info, parts, texts[-1].text("text") if texts else "")

    def _take_response(self, info: LooseJson, parts: list[LooseJson], words: str) -> None:
        response, tokens = info.text("id"), info["tokens"]
        spent = sum(map(tokens.count, ("input", "output", "reasoning"))) + tokens["cache"].count("write")
        self.use_model(info.text("modelID"))
        self.transcript.add_tokens(response, spent, spent + tokens["cache"].count("read"))
        tools = [part for part in parts if part.text("type") == "tool"]
        for part in tools:
            self._add_call(part, response)
        if info.text("finish") == "stop" and not tools and not info.flag("summary"):
            self.time = time_of(info["time"].integer("completed")) or self.time
            finish = self._translate("step.finished", event={"id": response})
            finish.text = words
            self.add(finish)

    def _add_call(self, part: LooseJson, response: str) -> None:
        state = part["state"]
        request = {"tool": part.text("tool"), "callID": part.text("callID"), "args": state["input"].raw}
        if state.text("status") == "completed":
            after = self._translate("tool.execute.after", request, output=state.raw)
        elif state.text("status") == "error":
            after = self._translate("message.part.updated", event={"properties": {"part": part.raw}})
        else:
            return
        if after.tools[0].cancelled:
            return
        self.calls += 1
        started = time_of(state["time"].integer("start"))
        self.add(self._translate("tool.execute.before", request), response, started)
        self.time = time_of(state["time"].integer("end")) or self.time
        self.add(after, response)

    def _translate(self, name: str, arguments: dict[str, Any] | None = None, /, **fields: Any) -> HookCall:
        arguments = {"sessionID": self.header.id, **(arguments or {})}
        return self.translate(name, directory=self.folder, input=arguments, **fields)


class StoredSession(NamedTuple):
    header: SessionHeader
    updated: datetime
    messages: int


def sessions_in(database: Path, progress: ReadProgress) -> list[StoredSession]:
    with _connect(database) as connection:
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'session_v2'").fetchone():
            progress.skip(database, "its sessions in the format of opencode 2 cannot be read")
        sessions = []
        for identity, parent, folder, permission, created, updated, messages in connection.execute(
            """SELECT id, parent_id, directory, permission, time_created, time_updated,
                      (SELECT count(*) FROM message WHERE session_id = session.id) FROM session"""
        ):
            info = LooseJson.parse(f'{{"permission": {permission or "[]"}}}'.encode()).raw
            info |= {"id": identity, "parentID": parent, "directory": folder, "time": {"created": created}}
            sessions.append(StoredSession(_header(LooseJson(info)), time_of(updated) or UNDATED, messages))
        return sessions


def messages_in(database: Path, session: str, share: int, progress: ReadProgress) -> Iterator[NumberedRecord]:
    """Yield each message with its parts, as in an export. Each advances the progress by ``share`` bytes."""
    with _connect(database) as connection:

        def data(table: str, row: int) -> dict[str, Any]:
            with connection.blobopen(table, "data", row, readonly=True) as blob:
                document = document_in(decode_chunks(iter(lambda: blob.read(CHUNK_BYTES), b"")))
            if isinstance(document, str):
                progress.skip(database, f"a row of the table `{table}` {document}", row)
                return {}
            return document.raw

        in_order = "SELECT rowid, id FROM message WHERE session_id = ? ORDER BY time_created, id"
        for row, identity in connection.execute(in_order, (session,)):
            rows = connection.execute("SELECT rowid FROM part WHERE message_id = ? ORDER BY id", (identity,))
            parts = [data("part", each) for (each,) in rows]
            progress.advance(share)
            yield row, LooseJson({"info": data("message", row) | {"id": identity}, "parts": parts})


def _connect(database: Path) -> closing[sqlite3.Connection]:
    """A read-only connection would create a missing write-ahead log, so it is then opened as immutable."""
    real = database.resolve()
    mode = "mode=ro" if Path(f"{real}-wal").exists() else "immutable=1"
    return closing(sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True))


def _header(info: LooseJson) -> SessionHeader:
    """A session is scripted if it is denied the `question` tool, which is what `opencode run` does."""
    denied = [rule.text("permission") for rule in info.each("permission") if rule.text("action") == "deny"]
    folder, started = folder_of(info.text("directory")), time_of(info["time"].integer("created")) or UNDATED
    return SessionHeader(info.text("id"), folder, started, info.text("parentID"), "question" in denied)
