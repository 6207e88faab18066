"""Polls repositories, for a daemon with no public address and for deliveries that never came."""

import asyncio
import time

from msgspec import Struct

from loopwarden.engine.consumers import release_lease
from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.api import Api
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.names import ForgeName
from loopwarden.rules.forge.selection import unwatched
from loopwarden.sources.forge_survey import PolledPull, PullSurvey

_CLOCK_SLACK = 300.0
_SETTLED_SECONDS = 30.0
# A review's comments are dated from when they were drafted.
_DRAFT_SECONDS = 86400.0


class Position(Struct):
    """How far a repository has been read. It outlasts the daemon, which catches up from here."""

    began: int
    looked: float
    seen: dict[str, PolledPull] = {}


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.poll and (api := open_api(source)):
            runtime.spawn(f"poll:{name}", Poller(runtime, name, api).run, vital=False)


class Poller:
    def __init__(self, runtime: Runtime, name: str, api: Api) -> None:
        self._runtime = runtime
        self._name = f"poll:{name}"
        self._source = runtime.settings.webhooks[name]
        self._api = api
        self._survey = PullSurvey(runtime, name, api)
        self._shelf = Collection(runtime.store, self._name, Position, runtime.settings.retention.loops)
        self._repositories: dict[str, str] = {}

    async def run(self) -> None:
        store, site, every = self._runtime.store, self._runtime.site, self._source.poll_every
        try:
            while True:
                # The lease only spares the rate limit: a second poller would find duplicates.
                asked = await self.round() if await store.lease(self._name, site, 2 * every + 30) else 0
                await asyncio.sleep(max(every, asked))
        finally:
            await self._api.close()
            await release_lease(store, self._name, site)

    async def round(self) -> float:
        """Look at every repository once, and say how long the forge has asked to be left alone."""
        troubles, asked = [], 0.0
        for path in self._source.poll:
            try:
                troubles += await self._repository(path)
            except (ForgeBusy, ForgeRefused, BadInput) as error:
                troubles.append(f"{path}: {error}")
                asked = max(asked, error.retry_after if isinstance(error, ForgeBusy) else 0)
        self._runtime.report(self._name, not troubles, "; ".join(troubles[:3]), vital=False)
        return asked

    async def _repository(self, path: str) -> list[str]:
        """What could not be read. One pull request's trouble holds up no other."""
        if path not in self._repositories:
            self._repositories[path] = await self._api.repository(path)
        repository, now = self._repositories[path], time.time()
        if unwatched(self._runtime.settings.rules.forge, repository):
            return []
        position = await self._shelf.get(path) or Position(int(now), now)
        if (set_back := position.looked - now) > _CLOCK_SLACK:
            position.looked = now - set_back
            position.began = min(position.began, int(now))
        seen, troubles = position.seen, []
        try:
            pulls = await self._api.pulls(repository, max(position.began, position.looked - _CLOCK_SLACK))
            # Bases come first, since what fails there is not held against a pull request.
            names = {*self._source.poll_branches, *(pull.base for pull in pulls if pull.open)}
            branches = [ForgeName(repository, branch=name) for name in sorted(names)]
            for branch in branches:
                try:
                    seen[str(branch)] = await self._survey.branch(branch, seen.get(str(branch), PolledPull()))
                except ForgeRefused as error:
                    troubles.append(f"{branch}: {error}")
            since = max(position.began, position.looked - _DRAFT_SECONDS)
            for pull in pulls:
                before, settled = (
                    seen.get(pull.loop, PolledPull()),
                    position.looked > pull.updated + _SETTLED_SECONDS,
                )
                try:
                    if pull.open or before.updated != pull.updated or not settled:
                        seen[pull.loop] = await self._survey.pull(pull, before, since, settled)
                except ForgeRefused as error:
                    troubles.append(f"{pull.loop}: {error}")
            current = {*map(str, branches), *(pull.loop for pull in pulls)}
            position.seen, position.looked = {name: seen[name] for name in seen.keys() & current}, now
        finally:
            await self._shelf.put(path, position)
        return troubles
