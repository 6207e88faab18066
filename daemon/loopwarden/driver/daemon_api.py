"""A driven loop's line to the daemon, whose rules make every verdict."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

import msgspec

from loopwarden.client import Client, Json
from loopwarden.driver.model import Checkpoint, RunPlan, VerifiedCheck
from loopwarden.driver.records import RunRecord, jsonable
from loopwarden.errors import BadInput, Unreachable
from loopwarden.model.status import LoopStatus
from loopwarden.workspace.trees import shortened

T = TypeVar("T")

_WATCH_SECONDS = 0.5
_RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15, 30)


class DaemonApi:
    """Every event's id follows from its place in the run, so a repeat after a crash is a duplicate."""

    def __init__(self, client: Client, plan: RunPlan, record: RunRecord) -> None:
        self._client = client
        self._plan = plan
        self._record = record

    async def open(self) -> None:
        plan = self._plan
        contract = {"goal": plan.goal, "check": plan.check, "kind": plan.kind, "max": self._record.max}
        limits = {"budget": plan.budget, "allow": plan.allow, "on_stall": plan.on_stall}
        await self._send("open", type="open", **contract, **limits)
        if plan.known:
            await self._send("known", type="known", failures=plan.known, reason="not this run's task")

    async def extend(self, maximum: int, reason: str) -> None:
        await self._send(f"extend:{maximum}", type="extend", actor="person", max=maximum, reason=reason)

    async def reset(self, how: str, reason: str) -> None:
        place, path = f"{len(self._record.checkpoints)}:reset", "." if how == "rollback" else None
        await self._send(place, type="reset", how=how, reason=reason, path=path)

    async def agent_outage(self, sign: str) -> None:
        failures = [{"id": "infrastructure", "message": f"the agent could not work: {sign}"}]
        await self._send(f"outage:{self._record.outages}", type="check", result="fail", failures=failures)

    async def check_outage(self, verified: VerifiedCheck) -> None:
        await self._send(f"outage:{self._record.outages}", **self._check(verified))

    async def commit(
        self, number: int, sha: str, diff: str, account: str = "", *, timed_out: bool = False
    ) -> None:
        """``account`` is what the package tells of the agent's turn."""
        change = {"branch": self._record.worktree.branch, "diff": shortened(diff), "title": account or None}
        await self._send(f"{number}:commit:{sha}", type="commit", sha=sha, timed_out=timed_out, **change)

    async def checkpoint(self, checkpoint: Checkpoint) -> None:
        number, check = checkpoint.number, self._check(checkpoint.verified)
        await self._send(f"{number}:check", **check, sha=checkpoint.commit, iteration=number)

    async def standing(self) -> LoopStatus:
        return await with_retries(self._standing)

    async def hints(self) -> list[str]:
        """A collaborator's answer, and what solved this failure before."""
        found = await with_retries(lambda: self._client.get("/v1/hints", loop=self._record.loop))
        return list(found["hints"])

    async def has_heard(self, client: str, since: float) -> bool:
        """Whether any hook of that client has called since then."""
        clients = (await with_retries(lambda: self._client.get("/v1/agents")))["clients"]
        times = [each["last_heard"] for each in clients if each["client"] == client and each["last_heard"]]
        return any(datetime.fromisoformat(time).timestamp() >= since for time in times)

    async def halted(self) -> LoopStatus:
        """Waits for a stop or an escalation. A daemon that is away stops nobody's work."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with contextlib.suppress(Unreachable):
                if (standing := await asyncio.to_thread(self._standing)).verdict.halts:
                    return standing

    def _standing(self) -> LoopStatus:
        return msgspec.convert(self._client.get("/v1/check", loop=self._record.loop), LoopStatus)

    def _check(self, verified: VerifiedCheck) -> Json:
        check: Json = {"type": "check", "result": verified.result, "output": verified.output}
        check["command"] = verified.command
        if verified.score is not None and self._plan.score:
            check["score"] = -verified.score if self._plan.score.lower_is_better else verified.score
        if verified.vetoed:
            check["failures"] = verified.objections
        if (verified.exit_code == 0) == (verified.result == "pass"):
            check["exit_code"] = verified.exit_code
        return check

    async def _send(self, place: str, **fields: object) -> None:
        common = {"loop": self._record.loop, "id": f"{self._record.id}:{place}", "source": "driver"}
        event = (
            common | {"actor": "driver"} | {name: _valid(jsonable(value)) for name, value in fields.items()}
        )
        outcome = (await with_retries(lambda: self._client.emit([event])))[0]
        if outcome["status"] == "rejected":
            raise BadInput(f"the daemon rejected this run's `{fields['type']}`: {outcome['reason']}")


def _valid(value: object) -> object:
    """A command line or a file's name can hold bytes that are not UTF-8."""
    if isinstance(value, dict):
        return {name: _valid(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_valid, value))
    return os.fsencode(value).decode(errors="replace") if isinstance(value, str) else value


async def with_retries(ask: Callable[[], T]) -> T:
    """A restart of the daemon or of Redis should not end a night's run."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(Unreachable):
            return await asyncio.to_thread(ask)
        await asyncio.sleep(seconds)
    return await asyncio.to_thread(ask)
