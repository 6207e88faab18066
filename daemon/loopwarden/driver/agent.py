"""One fresh agent: started with its prompt, watched, and ended when the loop is stopped."""

import asyncio
import os
import re
import time
from pathlib import Path

from loopwarden.driver.daemon_api import DaemonApi
from loopwarden.driver.hooking import Launch
from loopwarden.driver.records import AgentTurn
from loopwarden.driver.shell import Ran, Shell
from loopwarden.evidence.noise import plain
from loopwarden.evidence.text import one_line
from loopwarden.reports.quoting import last_words

PROMPT_VARIABLE = "LOOPWARDEN_PROMPT_FILE"

_OUTAGE = re.compile(
    r"(?:invalid|incorrect|missing|no)[ _-](?:x-)?api[ _-]key"
    r"|api[ _]key (?:is )?(?:not valid|missing|expired)"
    r"|not (?:logged|signed) in|please (?:run \S*login|(?:log|sign) ?in)|(?:log|sign) ?in again"
    r"|authentication[ _](?:error|failed|required)|failed to authenticate|set an auth method"
    r"|token (?:has |is )?(?:expired|revoked)|credit balance|insufficient[ _](?:quota|credit|funds)"
    r"|rate[ _-]?limit(?:ed\b|_error|[ _](?:exceeded|reached|hit))|too many requests|resource[ _]exhausted"
    r"|(?:usage|session|weekly|hour) limit|hit your limit"
    r"|quota (?:exceeded|exhausted)|exceeded your (?:\w+ )?quota"
    r"|(?:api error|status|http)\W{0,3}(?:code\W{0,3})?(?:401|403|429|5\d\d)\b|401 unauthorized"
    r"|overloaded_error|(?:is|are) (?:currently )?overloaded|service unavailable"
    r"|connection error|unable to connect to api|stream disconnected",
    re.IGNORECASE,
)


async def take_turn(
    launch: Launch, prompt: str, number: int, logs: Path, timeout: float, shell: Shell, warden: DaemonApi
) -> tuple[AgentTurn, Ran | None]:
    """There is no ``Ran`` of an agent that a stop ended."""
    prompt_file = logs / f"{number}.prompt.md"
    prompt_file.write_text(prompt, errors="replace")
    environment = {**launch.environment, PROMPT_VARIABLE: os.fspath(prompt_file)}
    began = time.monotonic()
    working = asyncio.create_task(shell.run(launch.command, timeout, stdin=prompt, environment=environment))
    watching = asyncio.create_task(warden.halted())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        watching.cancel()
        # The agent needs the goal as it was typed. The log that stays does not.
        prompt_file.write_text(shell.mask(prompt), errors="replace")
        await asyncio.wait([working, watching])
    if working.cancelled():
        fault = f"the agent was ended with its children, since {watching.result().summary}"
        return AgentTurn(finished=True, faults=(fault,), seconds=time.monotonic() - began), None
    ran = working.result()
    (logs / f"{number}.agent.log").write_text(ran.output)
    faults = (f"the agent {ran.ending}",) if ran.exit_code or ran.cut_short else ()
    return AgentTurn(finished=True, said=last_words(ran.output), faults=faults, seconds=ran.seconds), ran


def outage_in(ran: Ran, changed: bool) -> str | None:
    """The line which says that the agent could not log in, or was turned away by its provider.

    An agent can speak of such things in its work, so it must have failed, or done and said next to nothing.
    """
    lines = [line for line in plain(ran.output[-20_000:]).splitlines() if line.strip()]
    if ran.cut_short or (ran.exit_code == 0 and (changed or len(lines) > 3)):
        return None
    for line in reversed(lines[-30:]):
        if found := _OUTAGE.search(line):
            return one_line(line[max(0, found.start() - 100) :], 300)
    return None
