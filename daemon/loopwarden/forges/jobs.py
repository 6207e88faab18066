"""Runs the jobs that need a forge's API. Each source has its own queues, so a slow forge delays only itself.

A notice is waiting for a log or a diff, so ``ForgeJobs`` gives up on those within seconds. They then go
to ``DeferredJobs``, as do permission checks, look-ups and re-runs, and are retried for hours. Its stream, ids
and health entry are stored under the name "errands".
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec

from loopwarden.engine.consumers import Events, consume, run_jobs
from loopwarden.engine.engine import Submission
from loopwarden.engine.intake import Packed
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, LoopwardenError
from loopwarden.forges.comments import refusal
from loopwarden.forges.fetching import Fetcher, fetchers, forge_name_of, missing
from loopwarden.forges.intake import DeferredJob, PermissionCheck, defer, deferred_stream, prepare_events
from loopwarden.forges.providers import ForgeApi, open_api
from loopwarden.forges.renames import moved_home, on_forge
from loopwarden.forges.translation import Lookup
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.events import Event, Sender
from loopwarden.model.jobs import FetchDiff, FetchLog, Rerun, Task, forge_queue
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.store.protocol import Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

T = TypeVar("T")

FETCH_SECONDS = 30.0
"""A notice waits one minute for its log. The fetch ends sooner, so the notice can say why it has none."""
FIRST_PAUSE = 0.5
_TRIES_FOR_A_LATE_LOG = {403: 3, 404: 9}
_LATE_LOG_SECONDS = 600.0
_AT_ONCE = 8

GROUP = "workers"
_DEFERRED_SECONDS = 2 * 3600.0
_LONGEST_PAUSE = 120.0
_RECENT_REMARK_SECONDS = 600.0
_DEFERRED_JOB: msgspec.json.Decoder[DeferredJob] = msgspec.json.Decoder(DeferredJob)


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        api = open_api(source) if source.has_credentials else None
        runtime.spawn(f"forge:{name}", ForgeJobs(runtime, name, api).run, vital=False)
        if api:
            runtime.spawn(f"errands:{name}", DeferredJobs(runtime, name, api).run, vital=False)


class ForgeJobs:
    """Does the jobs that the rules ask for. What the forge cannot give now is reported, and fetched later."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi | None) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self._fetcher = Fetcher(runtime, name, api) if api else None
        self._no_token = f"[webhooks.{name}] has no `token`"
        if self._fetcher:
            fetchers(runtime)[name] = self._fetcher

    async def run(self) -> None:
        queue = forge_queue(f"{Sender.WEBHOOK}:{self._name}")
        assert queue is not None
        try:
            await run_jobs(self._runtime.engine, queue, self.do, _AT_ONCE)
        finally:
            if self._api:
                await self._api.close()

    async def do(self, task: Task) -> Events:
        if isinstance(task, FetchLog | FetchDiff):
            return [await self._fetch(task)]
        if isinstance(task, Rerun):
            if self._api is None:
                return [_given_up(task, self._no_token)]
            await defer(self._runtime, self._name, task)
        return []

    async def _fetch(self, task: FetchLog | FetchDiff) -> Event | Packed:
        if (fetcher := self._fetcher) is None:
            return missing(task, self._name, self._no_token)
        try:
            return await _retry(lambda: fetcher.fetch(task), may_be_late=isinstance(task, FetchLog))
        except (ForgeBusy, ForgeRefused, BadInput) as error:
            if not _patience(task, error):
                return missing(task, self._name, str(error))
            await defer(self._runtime, self._name, task)
            return missing(task, self._name, f"{error}; loopwarden will try again")


async def _retry(call: Callable[[], Awaitable[T]], may_be_late: bool = False) -> T:
    """With ``may_be_late``, a 403 or 404 is retried too: a log appears some seconds after its job's event."""
    deadline, pause, tries = time.monotonic() + FETCH_SECONDS, FIRST_PAUSE, 0
    while True:
        try:
            return await asyncio.wait_for(call(), deadline - time.monotonic())
        except TimeoutError:
            raise ForgeBusy(f"the forge did not answer within {FETCH_SECONDS:.0f} s") from None
        except ForgeBusy as error:
            wait = max(pause, error.retry_after)
            if time.monotonic() + wait + pause >= deadline:
                raise
        except ForgeRefused as error:
            wait, tries = min(pause, 4 * FIRST_PAUSE), tries + 1
            if not may_be_late or tries >= _TRIES_FOR_A_LATE_LOG.get(error.status, 0):
                raise
        await asyncio.sleep(wait)
        pause *= 2


def _patience(job: DeferredJob, error: LoopwardenError) -> float:
    """Says for how many seconds a job that failed in this way is worth trying again."""
    status = error.status if isinstance(error, ForgeRefused) else 0
    # A job also waits while a token, a key or an installation is being replaced.
    if isinstance(error, ForgeBusy) or status == 401:
        return _DEFERRED_SECONDS
    return _LATE_LOG_SECONDS if isinstance(job, FetchLog) and status == 404 else 0


class DeferredJobs:
    """Does the jobs that can wait. They stay in the store while the forge is down."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self._stream = deferred_stream(name)
        self._not_before: dict[str, float] = {}

    async def run(self) -> None:
        await consume(self._runtime.store, self._stream, GROUP, self._runtime.site, self.handle)

    async def handle(self, entries: Sequence[Entry]) -> None:
        engine, now = self._runtime.engine, time.time()
        self._not_before = {key: until for key, until in self._not_before.items() if until > now}
        for entry in entries:
            if entry.id in self._not_before or (events := await self._attempt(entry)) is None:
                continue
            inputs = await engine.admit(events, f"errand-{self._name}-{entry.id}", time.time())
            await engine.settle([Submission(inputs, Receipt(self._stream, GROUP, entry.id, delete=True))])

    async def _attempt(self, entry: Entry) -> Events | None:
        """Returns None if the job should be tried again later."""
        try:
            job = _DEFERRED_JOB.decode(entry.fields.get("errand", b""))
        except msgspec.MsgspecError:
            return [Dismissal(status=Status.REJECTED, reason="the forge job cannot be read")]
        try:
            return await self._do(job, entry.arrived)
        except StoreDown:
            raise
        except LoopwardenError as error:
            age = time.time() - entry.arrived
            if max(age, 0) < _patience(job, error):
                retry_after = error.retry_after if isinstance(error, ForgeBusy) else 0
                pause = max(retry_after, min(age / 2, _LONGEST_PAUSE))
                self._not_before[entry.id] = time.time() + pause
                return None
            return [_given_up(job, str(error))]
        except Exception as error:
            log.exception("a forge job of %s crashed", self._name)
            return [_given_up(job, f"a bug in loopwarden ({type(error).__name__})")]

    async def _do(self, job: DeferredJob, queued: float) -> Events:
        if isinstance(job, Lookup):
            found = moved_home(await self._look_up(job, queued), forge_name_of(job.loop).repository)
            return await prepare_events(self._runtime, Sender.WEBHOOK, self._name, found)
        if isinstance(job, FetchLog | FetchDiff):
            return [await Fetcher(self._runtime, self._name, self._api).fetch(job)]
        if isinstance(job, Rerun):
            return await self._rerun(job)
        command = job.command
        where = await on_forge(self._runtime, command.loop)
        if await self._api.may_write(where.repository, command.actor):
            return [command]
        return [refusal(command, f"{command.actor} has no write access, which a command needs")]

    async def _look_up(self, lookup: Lookup, queued: float) -> Sequence[Event]:
        where = await on_forge(self._runtime, lookup.loop)
        if where.number is None:
            return await self._api.checks(where, lookup.sha)
        pull = await self._api.pull(where)
        if lookup.what == "checks":
            return await self._api.checks(where, pull.sha)
        since = queued - _RECENT_REMARK_SECONDS
        return [remark.event for remark in await self._api.remarks(pull) if remark.created >= since]

    async def _rerun(self, task: Rerun) -> list[Event | Dismissal]:
        where, loop = await on_forge(self._runtime, task.loop), await self._runtime.reader.loop(task.loop)
        if loop is not None and loop.head not in (None, task.sha):
            reason = f"{task.name} was not run again, since {task.sha[:7]} is no longer the head"
            return [Dismissal(status=Status.STALE, reason=reason, loop=task.loop)]
        if (job := task.job or await self._api.job_of(where, task.sha, task.name, task.suite)) is None:
            raise ForgeRefused("it is not one of the forge's own jobs")
        await self._api.rerun(where.repository, job)
        log.info("%s: %s is being run again", task.loop, task.name)
        return []


def _given_up(job: DeferredJob, cause: str) -> Dismissal:
    if isinstance(job, PermissionCheck):
        actor = job.command.actor
        return refusal(job.command, f"the access of {actor} cannot be checked: {cause}; see `maintainers`")
    if isinstance(job, Rerun):
        what = f"{job.name} cannot be run again"
    elif isinstance(job, FetchLog):
        what = f"the log of {job.name} still cannot be read"
    elif isinstance(job, FetchDiff):
        what = f"the diff of {job.sha[:7]} still cannot be read"
    else:
        what = f"its {job.what} cannot be read"
    return Dismissal(status=Status.IGNORED, reason=f"{what}: {cause}", loop=job.loop)
