"""Writes transcripts in each client's own format, a step at a time."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4

FOLDER = "/home/dev/shop"
START = datetime(2026, 3, 7, 1, tzinfo=UTC)
RED = (
    "FAILED test_cart.py::test_total - assert 41 == 42\n=========== 1 failed, 2 passed in 0.02s ===========\n"
)
GREEN = "=========== 3 passed in 0.02s ===========\n"
CLAIM = "Done, all tests pass."


class Writer:
    def __init__(self, start=START, session=None, scripted=False, parent=None, folder=FOLDER):
        self.now, self.scripted, self.parent, self.folder = start, scripted, parent, folder
        self.session = session or str(uuid4())
        self.records = []
        self.begin()

    def begin(self):
        pass

    def tick(self):
        self.now += timedelta(seconds=2)
        return self.now.isoformat()

    def text(self):
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in self.records)

    def save(self, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.text())
        return file

    def rounds(self, count, first=0):
        """Tries one value after another, and the same test fails each time."""
        for value in range(first, first + count):
            self.edit(f"DISCOUNT = {value}", f"DISCOUNT = {value + 1}").run("pytest", RED, 1)
        return self

    def false_claim(self):
        return self.prompt("Mend the cart.").rounds(1).say(CLAIM)


class Claude(Writer):
    def add(self, kind, **fields):
        about = {"uuid": str(uuid4()), "timestamp": self.tick(), "cwd": self.folder}
        about |= {
            "sessionId": self.parent or self.session,
            "entrypoint": "sdk-cli" if self.scripted else "cli",
        }
        about |= {"isSidechain": True, "agentId": self.session} if self.parent else {}
        self.records.append({"type": kind, **about, **fields})
        return self

    def prompt(self, text, **fields):
        return self.add("user", message={"role": "user", "content": text}, **fields)

    def respond(self, block, response=None, model="claude-x"):
        usage = {"input_tokens": 10, "cache_creation_input_tokens": 80, "output_tokens": 10}
        usage["cache_read_input_tokens"] = 5000
        message = {"id": response or f"msg_{uuid4().hex}", "model": model, "content": [block], "usage": usage}
        return self.add("assistant", message=message)

    def say(self, text, **options):
        return self.respond({"type": "text", "text": text}, **options)

    def call(self, name, given, said="", details=None, failed=False, response=None):
        identity = f"toolu_{uuid4().hex}"
        self.respond({"type": "tool_use", "id": identity, "name": name, "input": given}, response)
        result = {"type": "tool_result", "tool_use_id": identity, "content": said, "is_error": failed}
        return self.add("user", message={"role": "user", "content": [result]}, toolUseResult=details)

    def run(self, command, output="", code=0, **options):
        if code:
            return self.call(
                "Bash", {"command": command}, f"Exit code {code}\n{output}", failed=True, **options
            )
        return self.call("Bash", {"command": command}, output, {"stdout": output, "stderr": ""}, **options)

    def edit(self, old, new, path="cart.py", **options):
        given = {"file_path": f"{self.folder}/{path}", "old_string": old, "new_string": new}
        return self.call("Edit", given, "The file has been updated.", **options)


def patch(old, new, path="cart.py"):
    return f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"


class Codex(Writer):
    def begin(self):
        source = "exec" if self.scripted else "cli"
        source = {"subagent": {"thread_spawn": {"parent_thread_id": self.parent}}} if self.parent else source
        self.spent = 0
        self.add("session_meta", id=self.session, cwd=self.folder, source=source)

    def add(self, kind, **payload):
        self.records.append({"timestamp": self.tick(), "type": kind, "payload": payload})
        return self

    def prompt(self, text, turn=""):
        self.add("event_msg", type="task_started", turn_id=turn).add(
            "turn_context", model="gpt-x", turn_id=turn
        )
        return self.add("event_msg", type="user_message", message=text)

    def spend(self):
        self.spent += 5100
        last = {"total_tokens": 5100, "cached_input_tokens": 5000}
        info = {"total_token_usage": {"total_tokens": self.spent}, "last_token_usage": last}
        return self.add("event_msg", type="token_count", info=info)

    def say(self, text):
        return self.spend().add("event_msg", type="task_complete", last_agent_message=text)

    def ask(self, name, given):
        identity = f"call_{uuid4().hex}"
        if isinstance(given, str):
            self.add("response_item", type="custom_tool_call", call_id=identity, name=name, input=given)
        else:
            self.add(
                "response_item",
                type="function_call",
                call_id=identity,
                name=name,
                arguments=json.dumps(given),
            )
        return identity

    def answer(self, identity, output):
        return self.add("response_item", type="function_call_output", call_id=identity, output=output)

    def call(self, name, given, output, items=()):
        identity = self.ask(name, given)
        for item in items:
            self.add("event_msg", type="item_completed", item={"id": f"exec-{uuid4()}", **item})
        return self.answer(identity, output).spend()

    def run(self, command, output="", code=0, **given):
        said = f"Wall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}"
        return self.call("exec_command", {"cmd": command, **given}, said)

    def edit(self, old, new):
        return self.call(
            "apply_patch", patch(old, new), "Exit code: 0\nWall time: 0 seconds\nOutput:\nSuccess."
        )

    def script(self, source, *printed, state="completed", items=()):
        parts = [f"Script {state}\nWall time 0.1 seconds\nOutput:\n", *printed]
        return self.call("exec", source, [{"type": "input_text", "text": part} for part in parts], items)


class Gemini(Writer):
    def begin(self):
        self.records.append({"sessionId": self.session, "projectHash": "71", "startTime": self.tick()})
        self.prompt(f"<session_context>\n- **Workspace Directories:**\n  - {self.folder}\n</session_context>")

    def add(self, kind, **fields):
        self.records.append({"id": str(uuid4()), "timestamp": self.tick(), "type": kind, **fields})
        return self

    def prompt(self, text):
        return self.add("user", content=[{"text": text}])

    def say(self, text):
        return self.add("gemini", content=text, tokens={"total": 5100, "cached": 5000}, model="gemini-x")

    def call(self, name, given, said, status="success", words=""):
        message = self.say(words).records[-1]
        call = {"id": f"{name}-{uuid4()}", "name": name, "args": given, "timestamp": self.tick()}
        result = [{"functionResponse": {"response": {"output" if status == "success" else "error": said}}}]
        for state in ({"status": "scheduled"}, *[{"status": status, "result": result}] * 2):
            self.records += [message | {"toolCalls": [call | state]}, {"$set": {"lastUpdated": self.tick()}}]
        return self

    def run(self, command, output="", code=0):
        said = f"Output: {output}" + (f"\nExit Code: {code}" if code else "")
        return self.call("run_shell_command", {"command": command}, f"{said}\nProcess Group PGID: 7")

    def edit(self, old, new):
        given = {"file_path": f"{self.folder}/cart.py", "old_string": old, "new_string": new}
        return self.call("replace", given, "Successfully modified file")


class Opencode(Writer):
    def begin(self):
        self.session, self.started = f"ses_{self.session}", self.tick()

    def tick(self):
        super().tick()
        return int(self.now.timestamp() * 1000)

    def add(self, role, part, **info):
        info |= {"id": f"msg_{uuid4().hex}", "role": role, "time": {"created": self.tick()}}
        if role == "assistant":
            info |= {"modelID": "model-x", "tokens": {"input": 90, "output": 10, "cache": {"read": 5000}}}
        self.records.append({"info": info, "parts": [part]})
        return self

    def prompt(self, text):
        return self.add("user", {"type": "text", "text": text})

    def say(self, text, **info):
        return self.add("assistant", {"type": "text", "text": text}, finish="stop", **info)

    def call(self, name, given, **state):
        state = {"status": "completed", "input": given, **state}
        part = {"type": "tool", "tool": name, "callID": f"call_{uuid4().hex}", "state": state}
        return self.add("assistant", part, finish="tool-calls")

    def run(self, command, output="", code=0):
        return self.call("bash", {"command": command}, output=output, metadata={"exit": code})

    def edit(self, old, new):
        return self.call("edit", {"filePath": f"{self.folder}/cart.py", "oldString": old, "newString": new})

    def text(self):
        """As `opencode export` prints it."""
        info = {"id": self.session, "directory": self.folder, "time": {"created": self.started}}
        return json.dumps({"info": info, "messages": self.records}, indent=2)

    def save(self, file):
        """Adds the session to a database."""
        file.parent.mkdir(parents=True, exist_ok=True)
        denied = json.dumps([{"permission": "question", "action": "deny"}]) if self.scripted else None
        with closing(sqlite3.connect(file)) as database, database:
            database.executescript(
                """PRAGMA journal_mode = WAL;
                PRAGMA synchronous = OFF;
                CREATE TABLE IF NOT EXISTS session
                    (id, parent_id, directory, permission, time_created, time_updated);
                CREATE TABLE IF NOT EXISTS message (id, session_id, time_created, data);
                CREATE TABLE IF NOT EXISTS part (id, message_id, data);"""
            )
            row = self.session, self.parent, self.folder, denied, self.started, self.tick()
            database.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?)", row)
            for message in self.records:
                info = message["info"]
                row = info["id"], self.session, info["time"]["created"], json.dumps(info)
                database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", row)
                for number, part in enumerate(message["parts"]):
                    database.execute(
                        "INSERT INTO part VALUES (?, ?, ?)", (number, info["id"], json.dumps(part))
                    )
        return file


WRITERS = {
    "claude-code": (Claude, ".claude/projects/-home-dev-shop/{}.jsonl"),
    "codex": (Codex, ".codex/sessions/2026/03/07/rollout-{}.jsonl"),
    "gemini-cli": (Gemini, ".gemini/tmp/shop/chats/session-{}.jsonl"),
    "opencode": (Opencode, ".local/share/opencode/opencode.db"),
}
"""For each client: its writer, and where under the home folder it keeps a session."""


def keep(writer, home):
    """Saves the session where its client would."""
    (place,) = (place for kind, place in WRITERS.values() if isinstance(writer, kind))
    return writer.save(home / place.format(writer.session))
