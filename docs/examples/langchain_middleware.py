"""Guards a LangChain agent. Copy `LoopwardenMiddleware`, and adapt it to the names of your own tools.

Run this file to watch a scripted model tune one number again and again until it is stopped. It needs
`pip install langchain` and a running daemon, but no key, and it touches no file.
"""

import itertools
import os
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, hook_config
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool

from loopwarden.agent import Agent, Ruling


class LoopwardenMiddleware(AgentMiddleware):
    def __init__(self, warden: Agent) -> None:
        super().__init__()
        self.warden = warden
        self.told: set[str] = set()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        call = request.tool_call
        name, args = call["name"], call["args"]
        if name in ("edit_file", "shell"):
            ruling = self.warden.ask(path=args.get("path"), command=args.get("command"))
            if not ruling.allowed:
                return ToolMessage(f"Denied. {self.tell(ruling)}", tool_call_id=call["id"], status="error")
        result = handler(request)
        if not isinstance(result, ToolMessage):
            return result
        ok = result.status == "success"
        if name == "edit_file":
            ruling = self.warden.edit(args.get("path"), args.get("old"), args.get("new"), ok=ok)
        elif name == "shell":
            ruling = self.warden.command(args.get("command"), result.text)
        else:
            ruling = self.warden.tool(name, args, result.text, ok=ok)
        if ruling.notice and ruling.notice not in self.told:
            result.content = f"{result.text}\n\n{self.tell(ruling)}"
        return result

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: AgentState, runtime: object) -> dict[str, Any] | None:
        message = state["messages"][-1]
        tokens = (message.usage_metadata or {}).get("total_tokens", 0)
        ruling = self.warden.turn(tools=len(message.tool_calls), tokens=tokens)
        if ruling.verdict == "escalate":
            return {"messages": [AIMessage(self.tell(ruling))], "jump_to": "end"}
        if not message.tool_calls and not (ruling := self.warden.claim(message.text)).allowed:
            return {"messages": [HumanMessage(f"Not finished. {self.tell(ruling)}")], "jump_to": "model"}
        return None

    def tell(self, ruling: Ruling) -> str:
        """Put the ruling into words for the model, and acknowledge its notice."""
        if ruling.notice and ruling.notice not in self.told:
            self.told.add(ruling.notice)
            self.warden.ack(ruling.notice)
        return f"[loopwarden] {ruling.verdict.upper()}: {ruling.reason}\n{ruling.next}"


@tool
def edit_file(path: str, old: str, new: str) -> str:
    """Replace a text in a file."""
    return f"Edited {path}."


@tool
def shell(command: str) -> str:
    """Run a shell command."""
    return "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed in 0.02s"


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: object, **options: object) -> "ScriptedModel":
        return self


def script() -> list[AIMessage]:
    ids, usage = itertools.count(), {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}

    def call(name: str, **args: str) -> AIMessage:
        tool_call = {"name": name, "args": args, "id": f"call-{next(ids)}"}
        return AIMessage("", tool_calls=[tool_call], usage_metadata=usage)

    steps = []
    for rate in range(9):
        steps.append(call("shell", command="pytest -q"))
        steps.append(call("edit_file", path="cart.py", old=f"rate = {rate}", new=f"rate = {rate + 1}"))
    return [
        *steps,
        AIMessage("Done: all tests pass."),
        AIMessage("I could not fix it: test_total still fails."),
    ]


if __name__ == "__main__":
    warden = Agent("langchain-demo", "langchain", url=os.getenv("AGENT_URL"), token=os.getenv("AGENT_TOKEN"))
    model = ScriptedModel(messages=iter(script()))
    agent = create_agent(model, [edit_file, shell], middleware=[LoopwardenMiddleware(warden)])
    for message in agent.invoke({"messages": ["Make the tests pass."]}, {"recursion_limit": 200})["messages"]:
        if message.text:
            print(f"{message.type}: {message.text}")
