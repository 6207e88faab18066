"""Does what the rules ask of a forge. Each source has its own queue, so a slow forge delays only itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from loopwarden.engine.consumers import run_jobs
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.triage import triage
from loopwarden.forges.api import Api
from loopwarden.forges.diffs import pushed_diff
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.events import Check, Commit, Event, Log
from loopwarden.model.jobs import FetchDiff, FetchLog, Rerun, Task, forge_queue
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.sources.forge_errands import Errands, place_of
from loopwarden.sources.forge_intake import send_errand
from loopwarden.text import decode

T = TypeVar("T")

PATIENCE_SECONDS = 30.0
"""A notice waits a minute for its log, and has to learn in that time why there is none."""
FIRST_PAUSE = 0.5
_LATE_TRIES = 3
_REPORT_SECONDS = 15.0
_AT_ONCE = 8


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        jobs = ForgeJobs(runtime, name, open_api(source) if source.token else None)
        runtime.spawn(f"forge:{name}", jobs.run, vital=False)
        if jobs.api:
            runtime.spawn(f"errands:{name}", Errands(runtime, name, jobs.api).run, vital=False)


class ForgeJobs:
    def __init__(self, runtime: Runtime, name: str, api: Api | None) -> None:
        self.api = api
        self._runtime = runtime
        self._name = name
        self._source = f"webhook:{name}"
        self._no_token = f"[webhooks.{name}] has no `token`"

    async def run(self) -> None:
        queue = forge_queue(self._source)
        assert queue is not None
        try:
            await run_jobs(self._runtime.engine, queue, self.do, _AT_ONCE)
        finally:
            if self.api:
                await self.api.close()

    async def do(self, task: Task) -> list[Event | Dismissal]:
        if isinstance(task, FetchLog):
            return [await self._log(task)]
        if isinstance(task, FetchDiff):
            return [Commit(loop=task.loop, source=self._source, sha=task.sha, diff=await self._diff(task))]
        if isinstance(task, Rerun) and self.api is None:
            reason = f"{task.name} cannot be run again: {self._no_token}"
            return [Dismissal(status=Status.IGNORED, reason=reason, loop=task.loop)]
        if isinstance(task, Rerun):
            await send_errand(self._runtime, self._name, task)
        return []

    async def _log(self, task: FetchLog) -> Log:
        answer = Log(loop=task.loop, source=self._source, name=task.name, sha=task.sha, suite=task.suite)
        if (api := self.api) is None:
            answer.missing = self._no_token
            return answer
        try:
            job, log = await self._patiently(lambda: self._download(api, task), late=True)
        except (ForgeBusy, ForgeRefused, BadInput) as error:
            answer.missing = str(error)
            return answer
        answer.output = decode(log)
        # A report often covers several jobs, so it serves only where the log names no test.
        read = await asyncio.to_thread(triage, answer.output)
        if read.category != "infrastructure" and not (
            read.tool and any(each.id != read.tool for each in read.failures)
        ):
            with suppress(ForgeBusy, ForgeRefused, TimeoutError):
                report = await asyncio.wait_for(
                    api.test_report(place_of(task.loop).repository, job), _REPORT_SECONDS
                )
                answer.output = report or answer.output
        if not answer.output.strip():
            answer.missing = "the log is empty"
        return answer

    async def _download(self, api: Api, task: FetchLog) -> tuple[str, bytes]:
        where = place_of(task.loop)
        job = (
            task.job
            or await self._job_in_history(task)
            or await api.job_of(where, task.sha, task.name, task.suite)
        )
        if job is None:
            raise ForgeRefused("the check ran outside the forge, which does not have its log")
        return job, await api.log(where.repository, job)

    async def _job_in_history(self, task: FetchLog) -> str | None:
        """Gitea reports a failure as a status first, and with the job's id a moment later."""
        wanted = task.name, task.sha, task.suite
        for record in reversed(await self._runtime.archive.history(task.loop)):
            check = record.event
            if isinstance(check, Check) and check.job and (check.name, check.sha, check.suite) == wanted:
                return check.job
        return None

    async def _diff(self, task: FetchDiff) -> str:
        with suppress(ForgeBusy, ForgeRefused, BadInput):
            if (api := self.api) and (where := place_of(task.loop)).number is not None:
                return await self._patiently(lambda: pushed_diff(api, where, task.sha, task.previous))
        return ""

    async def _patiently(self, call: Callable[[], Awaitable[T]], late: bool = False) -> T:
        """``late``: what is refused now may be there in a moment, as a log is after its job's event."""
        deadline, pause, tries = time.monotonic() + PATIENCE_SECONDS, FIRST_PAUSE, 0
        while True:
            try:
                return await asyncio.wait_for(call(), deadline - time.monotonic())
            except TimeoutError:
                raise ForgeBusy(f"the forge did not answer within {PATIENCE_SECONDS:.0f} s") from None
            except ForgeBusy as error:
                wait = max(pause, error.retry_after)
                if time.monotonic() + wait + pause >= deadline:
                    raise
            except ForgeRefused as error:
                wait, tries = pause, tries + 1
                if not late or error.status not in (403, 404) or tries >= _LATE_TRIES:
                    raise
            await asyncio.sleep(wait)
            pause *= 2
