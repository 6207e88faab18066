"""Errands: permission checks, look-ups and re-runs. They wait, stored, for a forge that is down."""

import logging
import time
from collections.abc import Sequence

import msgspec

from loopwarden.engine.consumers import consume
from loopwarden.engine.engine import Submission
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, LoopwardenError
from loopwarden.forges.api import Api
from loopwarden.forges.commands import refusal
from loopwarden.forges.delivery import Lookup
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.events import Event
from loopwarden.model.jobs import Rerun
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.sources.forge_intake import Authorise, Errand, errands_stream, screened
from loopwarden.store.protocol import Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

GROUP = "workers"
PATIENCE_SECONDS = 2 * 3600.0
_RECENT_SECONDS = 600.0
_LONGEST_PAUSE = 120.0
_ERRAND: msgspec.json.Decoder[Errand] = msgspec.json.Decoder(Errand)


def place_of(loop: str) -> ForgeName:
    if (where := forge_name(loop)) is None:
        raise BadInput(f"{loop} is not on a forge")
    return where


class Errands:
    def __init__(self, runtime: Runtime, name: str, api: Api) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self._stream = errands_stream(name)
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
        """None leaves it to come round again."""
        try:
            errand = _ERRAND.decode(entry.fields.get("errand", b""))
        except msgspec.MsgspecError:
            return [Dismissal(status=Status.REJECTED, reason="the errand cannot be read")]
        try:
            return await self._do(errand, entry.arrived)
        except StoreDown:
            raise
        except LoopwardenError as error:
            age = time.time() - entry.arrived
            if isinstance(error, ForgeBusy) and age < PATIENCE_SECONDS:
                self._not_before[entry.id] = time.time() + max(
                    error.retry_after, min(age / 2, _LONGEST_PAUSE)
                )
                return None
            return [_given_up(errand, str(error))]
        except Exception as error:
            log.exception("an errand of %s crashed", self._name)
            return [_given_up(errand, f"a bug in loopwarden ({type(error).__name__})")]

    async def _do(self, errand: Errand, sent: float) -> list[Event | Dismissal]:
        if isinstance(errand, Lookup):
            return await screened(self._runtime, "webhook", self._name, await self._look_up(errand, sent))
        if isinstance(errand, Rerun):
            return await self._rerun(errand)
        command = errand.command
        if await self._api.may_write(place_of(command.loop).repository, command.actor):
            return [command]
        return [refusal(command, f"{command.actor} has no write access, which a command needs")]

    async def _look_up(self, lookup: Lookup, sent: float) -> Sequence[Event]:
        where = place_of(lookup.loop)
        if where.number is None:
            return await self._api.checks(where, lookup.sha)
        pull = await self._api.pull(where)
        if lookup.what == "checks":
            return await self._api.checks(where, pull.sha)
        return [
            said.event for said in await self._api.remarks(pull) if said.created >= sent - _RECENT_SECONDS
        ]

    async def _rerun(self, task: Rerun) -> list[Event | Dismissal]:
        where, loop = place_of(task.loop), await self._runtime.archive.loop(task.loop)
        if loop is not None and loop.head not in (None, task.sha):
            reason = f"{task.name} was not run again, since {task.sha[:7]} is no longer the head"
            return [Dismissal(status=Status.STALE, reason=reason, loop=task.loop)]
        if (job := task.job or await self._api.job_of(where, task.sha, task.name, task.suite)) is None:
            raise ForgeRefused("it is not one of the forge's own jobs")
        await self._api.rerun(where.repository, job)
        log.info("%s: %s is being run again", task.loop, task.name)
        return []


def _given_up(errand: Errand, cause: str) -> Dismissal:
    if isinstance(errand, Authorise):
        actor = errand.command.actor
        return refusal(errand.command, f"the access of {actor} cannot be checked: {cause}; see `maintainers`")
    what = (
        f"{errand.name} cannot be run again"
        if isinstance(errand, Rerun)
        else f"its {errand.what} cannot be read"
    )
    return Dismissal(status=Status.IGNORED, reason=f"{what}: {cause}", loop=errand.loop)
