"""Follows one pull request with an engine of its own, which needs no daemon and writes nothing back."""

import asyncio
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from loopwarden.engine import housekeeping
from loopwarden.engine.engine import Engine
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.addresses import PullAddress
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.limits import Limits
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName
from loopwarden.model.notices import Notice
from loopwarden.settings import Settings
from loopwarden.sources import forge_jobs
from loopwarden.sources.forge_survey import PolledPull, PullSurvey
from loopwarden.store.protocol import BEGINNING

_NAME = "pr"
_LOOK_SECONDS = 1.0


async def follow(
    target: PullAddress, settings: Settings, every: float, strict: bool
) -> AsyncGenerator[Notice | Loop | ForgeBusy, None]:
    """Runs for ever, and gives notices, troubles, and the loop as it stands now and then.

    A forge that cannot be read at the first look is an error, and later only a trouble.
    """
    api = open_api(target.source)
    assert api is not None
    try:
        where = ForgeName(await api.repository(target.source.poll[0]), target.number)
        async with _runtime(target, settings, strict) as runtime:
            survey, began, after = PullSurvey(runtime, _NAME, api), int(time.time()), BEGINNING
            seen, base_seen, due = PolledPull(), PolledPull(), 0.0
            while True:
                if time.monotonic() >= due:
                    pause = every
                    try:
                        pull = await api.pull(where)
                        with suppress(ForgeRefused):
                            base_seen = await survey.branch(
                                ForgeName(where.repository, branch=pull.base), base_seen
                            )
                        seen = await survey.pull(pull, seen, began)
                    except ForgeBusy as trouble:
                        if not due:
                            raise
                        pause = max(every, trouble.retry_after)
                        yield trouble
                    due = time.monotonic() + pause
                if (loop := await runtime.archive.loop(str(where))) is None:
                    raise BadInput(f"{where} cannot be followed: the forge gives no head for it")
                async for place, notice in runtime.archive.notices_after(after):
                    after = place
                    if notice.loop == loop.name:
                        yield replace(notice, report=None)
                yield loop
                await asyncio.sleep(min(every, _LOOK_SECONDS))
    finally:
        await api.close()


@asynccontextmanager
async def _runtime(target: PullAddress, settings: Settings, strict: bool) -> AsyncIterator[Runtime]:
    with tempfile.TemporaryDirectory(prefix="loopwarden-pr-") as folder:
        own = Settings(
            state_dir=Path(folder),
            rules=_limits(settings.rules, strict),
            triage=settings.triage,
            webhooks={_NAME: target.source},
        )
        engine = Engine(own.open_store(), own, _NAME)
        runtime, turning = Runtime(engine), asyncio.create_task(engine.run())
        try:
            housekeeping.start(runtime)
            forge_jobs.start(runtime)
            yield runtime
        finally:
            await runtime.close()
            turning.cancel()
            await asyncio.wait([turning])
            await engine.store.close()


def _limits(limits: Limits, strict: bool) -> Limits:
    """The user's, but no filter leaves out the pull request that was asked for, and nothing is run again."""
    filters = [
        prefix + name
        for name in ("repositories", "authors", "labels", "branches")
        for prefix in ("", "ignore_")
    ]
    changes: dict[str, object] = {**dict.fromkeys(filters, ()), "drafts": True, "reruns": 0}
    if strict:
        changes["agent_branches"] = ("*",)
    return limits.model_copy(update={"forge": limits.forge.model_copy(update=changes)})
