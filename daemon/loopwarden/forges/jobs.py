"""Runs the jobs that need a forge's API. Each source has its own queues, so a slow forge delays only itself.

A notice is waiting for a log or a diff, so ``ForgeJobs`` gives up on those within seconds. Permission checks,
look-ups and re-runs go to ``DeferredJobs``, which retries them for hours. Its stream, ids and health entry
are stored under the name "errands".
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from loopwarden.engine.consumers import consume, run_jobs
from loopwarden.engine.engine import Submission
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, LoopwardenError
from loopwarden.evidence.triage import triage
from loopwarden.forges.comments import refusal
from loopwarden.forges.intake import DeferredJob, PermissionCheck, defer, deferred_stream, prepare_events
from loopwarden.forges.providers import ForgeApi, Revision, open_api
from loopwarden.forges.renames import moved_home, on_forge
from loopwarden.forges.translation import Lookup
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.events import Check, Commit, Event, Log, Sender
from loopwarden.model.jobs import FetchDiff, FetchLog, Rerun, Task, forge_queue
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.store.protocol import Entry, Receipt, StoreDown
from loopwarden.text import decode

log = logging.getLogger(__name__)

T = TypeVar("T")

FETCH_SECONDS = 30.0
"""A notice waits one minute for its log. The fetch ends sooner, so the notice can say why it has none."""
FIRST_PAUSE = 0.5
_TRIES_FOR_A_LATE_LOG = 3
_REPORT_SECONDS = 15.0
_AT_ONCE = 8
_MOST_DIFFED_COMMITS = 20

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
    """Fetches the logs and diffs that the rules ask for."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi | None) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self._source = f"{Sender.WEBHOOK}:{name}"
        self._no_token = f"[webhooks.{name}] has no `token`"

    async def run(self) -> None:
        queue = forge_queue(self._source)
        assert queue is not None
        try:
            await run_jobs(self._runtime.engine, queue, self.do, _AT_ONCE)
        finally:
            if self._api:
                await self._api.close()

    async def do(self, task: Task) -> list[Event | Dismissal]:
        if isinstance(task, FetchLog):
            return [await self._log(task)]
        if isinstance(task, FetchDiff):
            return [Commit(loop=task.loop, source=self._source, sha=task.sha, diff=await self._diff(task))]
        if isinstance(task, Rerun):
            if self._api is None:
                return [_given_up(task, self._no_token)]
            await defer(self._runtime, self._name, task)
        return []

    async def _log(self, task: FetchLog) -> Log:
        event = Log(loop=task.loop, source=self._source, name=task.name, sha=task.sha, suite=task.suite)
        if (api := self._api) is None:
            event.missing = self._no_token
            return event
        try:
            job, content = await _retry(lambda: self._download(api, task), may_be_late=True)
        except (ForgeBusy, ForgeRefused, BadInput) as error:
            event.missing = str(error)
            return event
        event.output = decode(content)
        # A test report often covers several jobs, so it is used only if the log names no failing test.
        found = await asyncio.to_thread(triage, event.output)
        names_a_test = found.tool and any(failure.id != found.tool for failure in found.failures)
        if found.category != "infrastructure" and not names_a_test:
            with suppress(ForgeBusy, ForgeRefused, TimeoutError):
                async with asyncio.timeout(_REPORT_SECONDS):
                    report = await api.test_report((await on_forge(self._runtime, task.loop)).repository, job)
                    event.output = report or event.output
        if not event.output.strip():
            event.missing = "the log is empty"
        return event

    async def _download(self, api: ForgeApi, task: FetchLog) -> tuple[str, bytes]:
        where = await on_forge(self._runtime, task.loop)
        job = task.job or await self._job_in_history(task)
        if (job := job or await api.job_of(where, task.sha, task.name, task.suite)) is None:
            raise ForgeRefused("the check ran outside the forge, which does not have its log")
        return job, await api.log(where.repository, job)

    async def _job_in_history(self, task: FetchLog) -> str | None:
        """Gitea reports a failure as a status first, and with the job's id a moment later."""
        wanted = task.name, task.sha, task.suite
        for record in reversed(await self._runtime.reader.history(task.loop)):
            check = record.event
            if isinstance(check, Check) and check.job and (check.name, check.sha, check.suite) == wanted:
                return check.job
        return None

    async def _diff(self, task: FetchDiff) -> str:
        with suppress(ForgeBusy, ForgeRefused, BadInput):
            if (api := self._api) and (where := await on_forge(self._runtime, task.loop)).number is not None:
                return await _retry(lambda: pushed_diff(api, where, task.sha, task.previous))
        return ""


async def pushed_diff(api: ForgeApi, where: ForgeName, sha: str, previous: str | None) -> str:
    """Diffs only the author's own commits. What a merge or rebase brings from the base is not tampering."""
    revisions = await api.revisions(where)
    shas = [each.sha for each in revisions]
    if sha not in shas or (previous is not None and previous not in shas):
        # History was rewritten. Usually only the last commit was amended.
        pushed = [each for each in revisions if each.sha == sha] or [Revision(sha, [])]
    else:
        pushed = revisions[shas.index(previous) + 1 if previous else 0 : shas.index(sha) + 1]
    pushed = [await api.with_parents(where.repository, each) for each in pushed[-_MOST_DIFFED_COMMITS:]]
    if len(pushed) > 1 and all(len(each.parents) == 1 for each in pushed):
        return await api.range_diff(where.repository, pushed[0].parents[0], [each.sha for each in pushed])
    not_merges = [each.sha for each in pushed if len(each.parents) < 2]
    return "".join([await api.commit_diff(where.repository, each) for each in not_merges])


async def _retry(call: Callable[[], Awaitable[T]], may_be_late: bool = False) -> T:
    """With ``may_be_late``, a 403 or 404 is retried too: a log appears a moment after its job's event."""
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
            wait, tries = pause, tries + 1
            if not may_be_late or error.status not in (403, 404) or tries >= _TRIES_FOR_A_LATE_LOG:
                raise
        await asyncio.sleep(wait)
        pause *= 2


class DeferredJobs:
    """Does the permission checks, look-ups and re-runs. They stay in the store while the forge is down."""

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

    async def _attempt(self, entry: Entry) -> list[Event | Dismissal] | None:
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
            # A job also waits while a token, a key or an installation is being replaced.
            no_access = isinstance(error, ForgeRefused) and error.status == 401
            if (isinstance(error, ForgeBusy) or no_access) and age < _DEFERRED_SECONDS:
                retry_after = error.retry_after if isinstance(error, ForgeBusy) else 0
                pause = max(retry_after, min(age / 2, _LONGEST_PAUSE))
                self._not_before[entry.id] = time.time() + pause
                return None
            return [_given_up(job, str(error))]
        except Exception as error:
            log.exception("a forge job of %s crashed", self._name)
            return [_given_up(job, f"a bug in loopwarden ({type(error).__name__})")]

    async def _do(self, job: DeferredJob, queued: float) -> list[Event | Dismissal]:
        if isinstance(job, Lookup):
            found = moved_home(await self._look_up(job, queued), forge_name_of(job.loop).repository)
            return await prepare_events(self._runtime, Sender.WEBHOOK, self._name, found)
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
    what = f"{job.name} cannot be run again" if isinstance(job, Rerun) else f"its {job.what} cannot be read"
    return Dismissal(status=Status.IGNORED, reason=f"{what}: {cause}", loop=job.loop)


def forge_name_of(loop: str) -> ForgeName:
    if (where := forge_name(loop)) is None:
        raise BadInput(f"{loop} is not on a forge")
    return where
