"""Reports a run's steps to the daemon as events, and reads back the daemon's verdict."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar
from uuid import uuid4

import msgspec

from loopwarden.client import Client, Json
from loopwarden.driver.model import FORBIDDEN_PATHS, Checkpoint, RunPlan, VerifiedCheck
from loopwarden.driver.records import RunRecord, jsonable
from loopwarden.errors import BadInput, Unreachable
from loopwarden.evidence.text import one_line
from loopwarden.model.events import Run, RunPhase
from loopwarden.model.history import AttemptRecord
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.workspace.places import printable_name
from loopwarden.workspace.trees import shortened

T = TypeVar("T")

_POLL_SECONDS = 0.5
_RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15, 30)


class DaemonApi:
    """Each event's id comes from its step in the run, so an event sent again after a crash is a duplicate."""

    def __init__(self, client: Client, plan: RunPlan, record: RunRecord) -> None:
        self._client = client
        self._plan = plan
        self._record = record
        self._process = uuid4().hex[:16]
        self.is_announced = False

    async def open(self) -> None:
        plan = self._plan
        contract = {"goal": plan.goal, "check": plan.check, "kind": plan.kind, "max": self._record.max}
        limits = {"budget": plan.budget, "allow": plan.allow, "on_stall": plan.on_stall}
        role = {"on_success": bool(plan.on_success), "work_item": plan.work_item}
        await self._send("open", type="open", **contract, **limits, **role)
        if plan.known:
            await self._send("known", type="known", failures=plan.known, reason="not this run's task")

    async def announce(self, *, has_items: bool = False) -> None:
        """Says that this process drives the loop, which must be open by now."""
        run = {"process": self._process, "command": self._plan.command, "card": self._plan.card}
        self.is_announced = True
        await self._send(f"run:{self._process}", type="run", state="running", has_items=has_items, **run)

    def ending(self, state: RunPhase, reason: str = "") -> Run:
        """The event that says how this process ended."""
        return Run(
            loop=self._record.loop,
            id=f"{self._record.id}:end:{self._process}",
            source="driver",
            actor="driver",
            state=state,
            reason=printable_name(one_line(reason, 400)),
            process=self._process,
            used=max(0, len(self._record.checkpoints) - 1),
        )

    async def end(self, ending: Run) -> None:
        if self.is_announced:
            await with_retries(lambda: self._client.emit([jsonable(ending)]))

    async def close(self, loop: str, reason: str) -> None:
        await with_retries(lambda: close_run(self._client, loop, reason))

    async def extend(self, maximum: int, reason: str) -> None:
        await self._send(f"extend:{maximum}", type="extend", actor="person", max=maximum, reason=reason)

    async def finish(self, error: str, output: str) -> LoopStatus:
        """Reports how ``on_success`` ended. It can be run more than once, so each report has its own id."""
        await self._send(f"finish:{uuid4().hex[:8]}", type="finish", error=error, output=output)
        return await with_retries(lambda: loop_status(self._client, self._record.loop))

    async def reset(self, how: str, reason: str) -> None:
        step, path = f"{len(self._record.checkpoints)}:reset", "." if how == "rollback" else None
        await self._send(step, type="reset", how=how, reason=reason, path=path)

    async def agent_outage(self, cause: str) -> None:
        failures = [{"id": "infrastructure", "message": f"the agent could not work: {cause}"}]
        await self._send(f"outage:{self._record.outages}", type="check", result="fail", failures=failures)

    async def check_outage(self, verified: VerifiedCheck) -> None:
        await self._send(f"outage:{self._record.outages}", **self._check_event(verified))

    async def commit(
        self, number: int, sha: str, diff: str, title: str = "", *, timed_out: bool = False
    ) -> None:
        """Reports show the ``title`` as the description of the agent's turn."""
        # The digest offers the branch for merging, so a run does not name its own until it holds work.
        branch = self._record.worktree.branch if sha != self._record.base or self._plan.worktree else None
        change = {"branch": branch, "diff": shortened(diff), "title": title or None}
        await self._send(f"{number}:commit:{sha}", type="commit", sha=sha, timed_out=timed_out, **change)

    async def checkpoint(self, checkpoint: Checkpoint) -> None:
        number, verified = checkpoint.number, checkpoint.verified
        check = self._check_event(verified) | {"sha": checkpoint.commit, "iteration": number}
        check["forbidden"] = any(each.id == FORBIDDEN_PATHS for each in verified.objections)
        await self._send(f"{number}:check", **check)

    async def last_ranked(self) -> AttemptRecord:
        """The daemon's record of the last iteration that it ranked."""
        records = await with_retries(lambda: self._client.history(self._record.loop)["records"])
        attempts = (msgspec.convert(each.get("attempt", {}), AttemptRecord) for each in records[::-1])
        return next((each for each in attempts if each.trend), AttemptRecord())

    async def status(self) -> LoopStatus:
        return done_if_met(await with_retries(lambda: loop_status(self._client, self._record.loop)))

    async def cost(self) -> float:
        """What the loop is known to have cost so far."""
        return (await self.status()).cost or 0.0

    async def add_cost(self, cost: float) -> None:
        await self._send(f"cost:{time.time()}", type="turn", cost=cost)

    async def hints(self) -> list[str]:
        return await with_retries(lambda: self._client.hints(self._record.loop))

    async def hook_called(self, agent_client: str, since: float) -> bool:
        agents = await with_retries(self._client.agents)
        times = [each["last_heard"] for each in agents if each["client"] == agent_client]
        return any(each and datetime.fromisoformat(each).timestamp() >= since for each in times)

    async def wait_for_halt(self) -> LoopStatus:
        """Waits for a stop or an escalation. A daemon that is down halts nothing."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(Unreachable):
                status = await asyncio.to_thread(loop_status, self._client, self._record.loop)
                if status.verdict.halts:
                    return status

    def _check_event(self, verified: VerifiedCheck) -> Json:
        check: Json = {"type": "check", "result": verified.result, "output": verified.output}
        check["command"] = verified.command
        if verified.score is not None and self._plan.score:
            check |= {"score": verified.score, "lower_is_better": self._plan.score.lower_is_better}
        if verified.vetoed:
            check["failures"] = verified.objections
        if (verified.exit_code == 0) == (verified.result == "pass"):
            check["exit_code"] = verified.exit_code
        return check

    async def _send(self, step: str, **fields: object) -> None:
        common = {"loop": self._record.loop, "id": f"{self._record.id}:{step}", "source": "driver"}
        text = json.dumps(jsonable(common | {"actor": "driver"} | fields), ensure_ascii=False)
        # A command line or a file's name can hold bytes that are not UTF-8, which the daemon would reject.
        event = json.loads(os.fsencode(text).decode(errors="replace"))
        (outcome,) = await with_retries(lambda: self._client.emit([event]))
        if outcome["status"] == "rejected":
            raise BadInput(f"the daemon rejected this run's `{fields['type']}`: {outcome['reason']}")


def loop_status(client: Client, loop: str) -> LoopStatus:
    return msgspec.convert(client.check(loop), LoopStatus)


def close_run(client: Client, loop: str, reason: str) -> None:
    """Says that the loop's run will never go on, so that nothing offers to resume it."""
    client.emit([jsonable(Run(loop=loop, source="driver", actor="driver", state="closed", reason=reason))])


def is_met(status: LoopStatus) -> bool:
    """True if the check has passed, and ``on_success`` has yet to succeed."""
    return bool(status.contract and status.contract.met)


def done_if_met(status: LoopStatus) -> LoopStatus:
    """The iterations end when the check passes, though the loop is done only after ``on_success``."""
    if not (status.contract and status.contract.met):
        return status
    return msgspec.structs.replace(status, verdict=Verdict.DONE, rule=None, summary=status.contract.met)


async def with_retries(request: Callable[[], T]) -> T:
    """Retries for about a minute, so that a restart of the daemon or of Redis does not end a run."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(Unreachable):
            return await asyncio.to_thread(request)
        await asyncio.sleep(seconds)
    return await asyncio.to_thread(request)
