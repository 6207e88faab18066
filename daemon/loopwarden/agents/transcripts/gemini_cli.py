"""Gemini CLI's chats, in which a message is written again under its id whenever it changes."""

import re

from loopwarden.agents.calls import HookCall
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.transcripts.reader import UNDATED, AgentText, Reader, SessionHeader, text_of, time_of

_FROM_THE_CLIENT = ("<session_context>", "<hook_context>", "<state_snapshot>", "/", "System: ")
_WORKSPACE = re.compile(r"Workspace Directories:\W+?(/.*)")


class GeminiCliReader(Reader):
    """A chat does not say whether a person typed its prompts, so that is assumed.

    `$rewindTo` and `$patch` are ignored: they change what the model sees next, but undo no calls.
    """

    client = CLIENTS["gemini-cli"]

    @staticmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        if not (record.text("sessionId") and record.text("projectHash")):
            return None
        return SessionHeader(record.text("sessionId"), "", time_of(record.text("startTime")) or UNDATED)

    def take(self, record: LooseJson) -> None:
        """Older versions wrote the whole chat as one record."""
        for message in (record["$set"] or record).each("messages") or [record]:
            if message.text("type") == "gemini":
                self._take_response(message)
            elif message.text("type") == "user":
                self._take_prompt(message)

    def finish_with(self, message: AgentText) -> HookCall:
        return self.translate("AfterAgent", prompt_response=message.text, timestamp=message.response)

    def _take_prompt(self, message: LooseJson) -> None:
        text = text_of(message.raw.get("content"))
        if self.folder == "/" and text.startswith("<session_context>") and (named := _WORKSPACE.search(text)):
            self.folder = named[1]
        if text and not text.startswith(_FROM_THE_CLIENT) and self._is_new(message, "prompt"):
            self.end_turn()
            self.add(self.translate("BeforeAgent", prompt=text, timestamp=message.text("id")))

    def _take_response(self, message: LooseJson) -> None:
        response, text = message.text("id"), text_of(message.raw.get("content"))
        if message["tokens"] and self._is_new(message, f"spent {message['tokens'].count('total')}"):
            self.use_model(message.text("model"))
            self.client.note(message, self.transcript)
        if text and self._is_new(message, text):
            self.latest_text = AgentText(self.time, text, response)
        for call in message.each("toolCalls"):
            if self._is_new(message, f"call {call.text('id')}"):
                self.latest_text = None
            if call.text("status") in ("success", "error") and self._is_new(message, call.text("id")):
                self._add_call(call, response)

    def _is_new(self, message: LooseJson, part: str) -> bool:
        if self.seen.repeats(message.text("id"), part):
            return False
        self.time = max(self.time, time_of(message.text("timestamp")) or self.time)
        return True

    def _add_call(self, call: LooseJson, response: str) -> None:
        answers = [part["functionResponse"]["response"] for part in call.each("result")]
        texts = (answer.text("output") or answer.text("error") for answer in answers)
        output = "\n".join(filter(None, texts))
        result = {
            "llmContent": output,
            "returnDisplay": call.raw.get("resultDisplay"),
            "error": {"message": output} if call.text("status") == "error" else None,
        }
        name, arguments = call.text("name"), call["args"].raw
        payload = {"tool_name": name, "tool_input": arguments, "timestamp": call.text("id")}
        after = self.translate("AfterTool", **payload, tool_response=result)
        use = after.tools[0]
        if use.cancelled:
            return
        # A subagent's calls are in a chat of their own, so they can be told from its parent's.
        use.delegates = False
        self.calls += 1
        self.add(self.translate("BeforeTool", **payload), response)
        self.time = time_of(call.text("timestamp")) or self.time
        self.add(after, response, content=call["resultDisplay"].text_or_none("newContent"))
