"""Writes back to a pull request: one comment, a commit status, a label, and replies to refused commands.

A message only triggers the update. The loop's current state is written, so order and repeats do not matter.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import LoopwardenError
from loopwarden.forges.comments import (
    ANSWER_MARKER,
    COMMENT_MARKER,
    NOT_WATCHED,
    answer,
    comment,
    description,
    is_refused_command,
    status_text,
)
from loopwarden.forges.intake import own_label_changes
from loopwarden.forges.providers import ForgeApi, PostedComment, StatusState, open_api
from loopwarden.forges.renames import on_forge
from loopwarden.forges.translation import LabelChange, digest
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.forge_state import NAMES_PREFIX, REPOSITORY_PREFIX, RepositoryNames, RepositoryState
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Outcome, Status, Verdict
from loopwarden.settings.sinks import ForgeSinkSettings
from loopwarden.sinks import Message, NotDelivered, Sink
from loopwarden.tracking.forge.selection import unwatched

log = logging.getLogger(__name__)

_MOST_ANSWERS = 10
"""After this many replies the last is edited instead, so that a bot cannot keep the exchange going."""
_MODE_SECONDS = 1.0
_RETRY_SECONDS = 30.0
_WORTH_A_COMMENT = (Kind.FAILURE, Kind.WARN, Kind.STOP, Kind.ESCALATE)


class WriteBack(Struct, omit_defaults=True):
    """What the pull request shows. ``body`` and ``status`` are digests, so that no write is repeated."""

    wanted: bool = False
    """True once the loop has had a notice that is worth a comment."""
    failure: Notice | None = None
    comment: int | None = None
    body: str = ""
    status: str = ""
    label: str | None = None
    status_state: StatusState | None = None
    halted: bool = False
    enforced: bool | None = None
    """Whether loopwarden was enforcing at the last update. It is None if that update failed."""


class _Blocker(Struct):
    """The pull request whose stop made a commit's status fail."""

    loop: str


class _Destination(NamedTuple):
    api: ForgeApi
    where: ForgeName
    """The pull request or merge queue's branch, as the forge names it now."""
    loop: str
    written: WriteBack


class ForgeSink(Sink[ForgeSinkSettings]):
    needs_outcomes = True

    def __init__(self, name: str, settings: ForgeSinkSettings, runtime: Runtime) -> None:
        super().__init__(name, settings, runtime)
        sources = runtime.settings.webhooks.items()
        self._apis = {
            key: api for key, source in sources if source.has_credentials and (api := open_api(source))
        }
        ttl = runtime.settings.retention.loops
        self._states = Collection(runtime.store, f"written:{name}", WriteBack, ttl)
        self._blockers = Collection(runtime.store, f"blocked-commit:{name}", _Blocker, ttl)
        self._repositories = Collection(runtime.store, REPOSITORY_PREFIX.rstrip(":"), RepositoryState, ttl)
        self._names = Collection(runtime.store, NAMES_PREFIX.rstrip(":"), RepositoryNames, ttl)
        self._writing = asyncio.Lock()

    def accepts(self, message: Message) -> bool:
        if (where := forge_name(message.loop or "")) is None:
            return False
        if isinstance(message, Notice) or message.status is Status.COUNTED:
            return where.number is not None
        return bool(message.unjudged) or is_refused_command(message)

    async def send(self, message: Message) -> None:
        try:
            if isinstance(message, Notice) and message.kind is Kind.TEST:
                await self._check_tokens()
            elif message.loop and self.accepts(message):
                await self._update_under_lease(message.loop, message)
        except ForgeBusy as error:
            # One forge or installation among several being down must not delay the messages for the others.
            holds_all = len(self._apis) == 1 and error.whole_source
            wait = error.retry_after if holds_all else None
            raise NotDelivered(str(error), wait, own_loop_only=not holds_all) from None
        except ForgeRefused as error:
            raise NotDelivered(str(error), final=not _may_pass(error), own_loop_only=True) from None

    def subject_of(self, message: Message) -> object:
        if isinstance(message, Outcome):
            return message.loop, message.unjudged, message.event if is_refused_command(message) else None
        return message.loop

    async def run(self) -> None:
        """Rewrites the stopped pull requests when enforcing starts or ends, which no message announces."""
        shown = None
        while True:
            if (enforcing := self.runtime.engine.enforcing) is not shown:
                shown = enforcing if await self._show_mode(enforcing) else None
            await asyncio.sleep(_RETRY_SECONDS if shown is None else _MODE_SECONDS)

    async def _show_mode(self, enforcing: bool) -> bool:
        """Returns False if it should be tried again."""
        done = True
        for name, written in (await self._states.all()).items():
            if written.enforced is None or (written.halted and written.enforced != enforcing):
                try:
                    await self._update_under_lease(name, None)
                except LoopwardenError as error:
                    log.warning("sink %s cannot update %s: %s", self.name, name, error)
                    done &= isinstance(error, ForgeRefused) and not _may_pass(error)
        return done

    async def close(self) -> None:
        for api in self._apis.values():
            await api.close()

    async def _check_tokens(self) -> None:
        if not self._apis:
            raise ForgeRefused("no [webhooks.NAME] has a `token` to write with")
        for api in self._apis.values():
            await api.login()

    async def _update_under_lease(self, name: str, message: Message | None) -> None:
        """Without the lease, two daemons that each found no comment would post two."""
        store, lease = self.runtime.store, f"written:{self.name}:{name}"
        async with self._writing:
            if not await store.lease(lease, self.runtime.site, self.settings.timeout):
                raise NotDelivered("another daemon is writing to this pull request")
            try:
                await self._update(name, message)
            finally:
                await store.release(lease, self.runtime.site)

    async def _update(self, name: str, message: Message | None) -> None:
        loop, where = await self.runtime.reader.loop(name), await on_forge(self.runtime, name)
        if (api := await self._api_for(name, loop, message)) is None:
            return
        written = await self._states.get(name) or WriteBack()
        if isinstance(message, Notice):
            written.wanted |= message.kind in _WORTH_A_COMMENT
            is_latest = written.failure is None or written.failure.time <= message.time
            if message.kind is Kind.FAILURE and is_latest:
                written.failure = message
        pull, writes = _Destination(api, where, name, written), []
        is_ignored = loop is None or await self._is_ignored(loop)
        if isinstance(message, Outcome) and message.unjudged and is_ignored:
            text = status_text(f"Not checked: {message.reason}")
            writes.append(partial(self._set_status, pull, message.unjudged, "success", text))
        if loop and loop.forge and loop.head:
            if not (is_ignored and written.status_state == "success"):
                writes.insert(0, partial(self._write_status, pull, loop))
            writes += [
                partial(self._write_label, pull, loop),
                partial(self._write_comment, pull, loop, is_ignored),
            ]
            written.halted, written.enforced = loop.standing.verdict.halts, None
        if isinstance(message, Outcome) and is_refused_command(message) and self.settings.comment:
            writes.append(partial(_answer, api, where, answer(message)))
        refusals, enforcing = [], self.runtime.engine.enforcing
        try:
            for write in writes:
                # A token may be allowed one of these writes and not another.
                try:
                    await write()
                except ForgeRefused as refusal:
                    refusals.append(refusal)
            written.enforced = None if any(map(_may_pass, refusals)) else enforcing
        finally:
            await self._states.put(name, written)
        if refusals:
            raise max(refusals, key=_may_pass)

    async def _api_for(self, name: str, loop: Loop | None, message: Message | None) -> ForgeApi | None:
        """Picks the source that reported the pull request. Without a loop, it picks the repository's."""
        if loop and loop.forge and loop.forge.queue:
            source = loop.forge.queue.partition(":")[2]
            if source not in self._apis and isinstance(message, Notice):
                raise ForgeRefused(f"[webhooks.{source}] has no `token` to write with")
            return self._apis.get(source)
        home = _home_of(name)
        if loop or (repository := await self._names.get(home)) is None:
            return None
        is_watched = not unwatched(self.runtime.settings.rules.forge, home, *repository.names)
        return self._apis.get(repository.source) if is_watched else None

    async def _is_ignored(self, loop: Loop) -> bool:
        where = forge_name(loop.name)
        assert where is not None
        repository = await self._repositories.get(where.repository) or RepositoryState()
        pull = repository.pulls.get(where.number or 0)
        return where.number is None or bool(pull and pull.unwatched)

    def _blocks(self, loop: Loop) -> bool:
        return loop.standing.verdict.halts and self.runtime.engine.enforcing

    async def _write_status(self, pull: _Destination, loop: Loop) -> None:
        if loop.head and loop.forge and loop.standing.verdict is not Verdict.DONE:
            blocks, text = self._blocks(loop), description(loop, self.runtime.engine.enforcing)
            # On GitLab a status belongs to one pipeline, so a new pipeline must get it again.
            newest_run = max(loop.forge.head.suites, default=0) if loop.forge.head and blocks else 0
            await self._set_status(pull, loop.head, "failure" if blocks else "success", text, newest_run)

    async def _set_status(
        self, pull: _Destination, sha: str, state: StatusState, text: str, run: int = 0
    ) -> None:
        status = digest(sha, text, run) if run else digest(sha, text)
        if not self.settings.status or status == pull.written.status:
            return
        # A status belongs to a commit, so another pull request of that commit must not undo a stop.
        commit = f"{_home_of(pull.loop)}@{sha}"
        if state == "failure":
            await self._blockers.put(commit, _Blocker(pull.loop))
        elif (blocker := await self._blockers.get(commit)) and blocker.loop != pull.loop:
            other = await self.runtime.reader.loop(blocker.loop)
            if other and other.head == sha and self._blocks(other):
                return
        if await pull.api.set_status(pull.where, sha, state, text):
            pull.written.status, pull.written.status_state = status, state

    async def _write_label(self, pull: _Destination, loop: Loop) -> None:
        wanted, written = self.settings.label if self._blocks(loop) else None, pull.written
        if wanted == written.label:
            return
        await own_label_changes(self.runtime).put(loop.name, LabelChange(loop.name))
        if written.label:
            await pull.api.set_label(pull.where, written.label, present=False)
        if wanted:
            await pull.api.set_label(pull.where, wanted, present=True)
        written.label = wanted

    async def _write_comment(self, pull: _Destination, loop: Loop, is_ignored: bool) -> None:
        api, where, _, written = pull
        if not (self.settings.comment and written.wanted):
            return
        body = NOT_WATCHED if is_ignored else comment(loop, written.failure, self.runtime.engine.enforcing)
        if digest(body) == written.body:
            return
        # The id of our comment may have been lost, in a crash or with the forge's answer.
        if written.comment is None and (found := await _own_comments(api, where, COMMENT_MARKER)):
            written.comment = found[-1].id
        if written.comment is None or not await _try_edit(api, where, written.comment, body):
            written.comment = None  # If the post's answer is lost, the next attempt searches for it.
            written.comment = await api.post_comment(where, body)
        written.body = digest(body)


def _home_of(loop: str) -> str:
    return where.repository if (where := forge_name(loop)) else ""


def _may_pass(refusal: ForgeRefused) -> bool:
    """A token can be replaced (401). GitLab answers 409 while another status of the commit is being set."""
    return refusal.status in (401, 409)


async def _answer(api: ForgeApi, pull: ForgeName, body: str) -> None:
    """After a few replies the last one is edited, since a bot may answer each with another command."""
    answers = await _own_comments(api, pull, ANSWER_MARKER)
    if any(each.body.startswith(body.partition("\n")[0]) for each in answers):
        return
    if len(answers) < _MOST_ANSWERS or not await _try_edit(api, pull, answers[-1].id, body):
        await api.post_comment(pull, body)


async def _own_comments(api: ForgeApi, pull: ForgeName, marker: str) -> list[PostedComment]:
    marked = [each for each in await api.comments(pull) if each.body.startswith(marker)]
    # An app's token, or one with few scopes, is not allowed to look up its own login.
    with suppress(ForgeRefused):
        login = await api.login() if marked else ""
        marked = [each for each in marked if each.author == login]
    return marked


async def _try_edit(api: ForgeApi, pull: ForgeName, number: int, body: str) -> bool:
    """Returns False if the comment was deleted, or turns out to be someone else's."""
    try:
        await api.edit_comment(pull, number, body)
    except ForgeRefused as refusal:
        if refusal.status not in (403, 404):
            raise
        return False
    return True
