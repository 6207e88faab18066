"""Writes back to a pull request: one comment, a commit status and a label.

A message only triggers the update. The loop's current state is written, so order and repeats do not matter.
"""

from contextlib import suppress

from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.forges.comments import comment, description
from loopwarden.forges.intake import own_label_changes
from loopwarden.forges.providers import ForgeApi, open_api
from loopwarden.forges.translation import MARKER, LabelChange, digest
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.settings.sinks import ForgeSinkSettings
from loopwarden.sinks import Message, NotDelivered, Sink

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

    def accepts(self, message: Message) -> bool:
        pull = forge_name(message.loop or "")
        changed = isinstance(message, Notice) or message.status is Status.COUNTED
        return changed and pull is not None and pull.number is not None

    async def send(self, message: Message) -> None:
        try:
            if isinstance(message, Notice) and message.kind is Kind.TEST:
                await self._check_tokens()
            elif (pull := forge_name(message.loop or "")) and pull.number is not None:
                await self._update_under_lease(pull, message)
        except ForgeBusy as error:
            # One forge or installation among several being down must not delay the messages for the others.
            holds_all = len(self._apis) == 1 and error.whole_source
            wait = error.retry_after if holds_all else None
            raise NotDelivered(str(error), wait, own_loop_only=not holds_all) from None
        except ForgeRefused as error:
            raise NotDelivered(str(error), final=error.status != 401, own_loop_only=True) from None

    async def close(self) -> None:
        for api in self._apis.values():
            await api.close()

    async def _check_tokens(self) -> None:
        if not self._apis:
            raise ForgeRefused("no [webhooks.NAME] has a `token` to write with")
        for api in self._apis.values():
            await api.login()

    async def _update_under_lease(self, pull: ForgeName, message: Message) -> None:
        """Without the lease, two daemons that each found no comment would post two."""
        store, lease = self.runtime.store, f"written:{self.name}:{pull}"
        if not await store.lease(lease, self.runtime.site, self.settings.timeout):
            raise NotDelivered("another daemon is writing to this pull request")
        try:
            await self._update(pull, message)
        finally:
            await store.release(lease, self.runtime.site)

    async def _update(self, pull: ForgeName, message: Message) -> None:
        loop = await self.runtime.reader.loop(str(pull))
        if loop is None or loop.forge is None or not loop.forge.queue or not loop.head:
            return
        source = loop.forge.queue.partition(":")[2]
        if (api := self._apis.get(source)) is None:
            if isinstance(message, Notice):
                raise ForgeRefused(f"[webhooks.{source}] has no `token` to write with")
            return
        written = await self._states.get(loop.name) or WriteBack()
        if isinstance(message, Notice):
            written.wanted |= message.kind in _WORTH_A_COMMENT
            is_latest = written.failure is None or written.failure.time <= message.time
            if message.kind is Kind.FAILURE and is_latest:
                written.failure = message
        refusals = []
        try:
            for write in (self._write_status, self._write_label, self._write_comment):
                # A token may be allowed one of these writes and not another.
                try:
                    await write(api, pull, loop, written)
                except ForgeRefused as refusal:
                    refusals.append(refusal)
        finally:
            await self._states.put(loop.name, written)
        if refusals:
            raise refusals[0]

    async def _write_status(self, api: ForgeApi, pull: ForgeName, loop: Loop, written: WriteBack) -> None:
        if not self.settings.status or not loop.head or loop.standing.verdict is Verdict.DONE:
            return
        text, halted = description(loop), loop.standing.verdict.halts
        if digest(loop.head, text) == written.status:
            return
        if await api.set_status(pull, loop.head, "failure" if halted else "success", text):
            written.status = digest(loop.head, text)

    async def _write_label(self, api: ForgeApi, pull: ForgeName, loop: Loop, written: WriteBack) -> None:
        wanted = self.settings.label if loop.standing.verdict.halts else None
        if wanted == written.label:
            return
        await own_label_changes(self.runtime).put(loop.name, LabelChange(loop.name))
        if written.label:
            await api.set_label(pull, written.label, present=False)
        if wanted:
            await api.set_label(pull, wanted, present=True)
        written.label = wanted

    async def _write_comment(self, api: ForgeApi, pull: ForgeName, loop: Loop, written: WriteBack) -> None:
        if not (self.settings.comment and written.wanted):
            return
        body = comment(loop, written.failure)
        if digest(body) == written.body:
            return
        written.comment = written.comment or await _find_own_comment(api, pull)
        if written.comment is None or not await _try_edit(api, pull, written.comment, body):
            written.comment = None  # If the post's answer is lost, the next attempt searches for it.
            written.comment = await api.post_comment(pull, body)
        written.body = digest(body)


async def _find_own_comment(api: ForgeApi, pull: ForgeName) -> int | None:
    """Finds a comment of ours whose id was lost, in a crash or with the forge's answer."""
    marked = [each for each in await api.comments(pull) if each.body.startswith(MARKER)]
    # An app's token, or one with few scopes, is not allowed to look up its own login.
    with suppress(ForgeRefused):
        login = await api.login() if marked else ""
        marked = [each for each in marked if each.author == login]
    return marked[-1].id if marked else None


async def _try_edit(api: ForgeApi, pull: ForgeName, number: int, body: str) -> bool:
    """Returns False if the comment was deleted, or turns out to be someone else's."""
    try:
        await api.edit_comment(pull, number, body)
    except ForgeRefused as refusal:
        if refusal.status not in (403, 404):
            raise
        return False
    return True
