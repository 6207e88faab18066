"""Consumes the webhook stream: each delivery is verified, translated and given to the engine."""

import asyncio
from functools import partial

from loopwarden.engine.consumers import feed_engine
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.delivery import LARGE_BYTES, Found
from loopwarden.forges.envelope import BadSignature, opened
from loopwarden.forges.table import provider_of
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.settings import Settings
from loopwarden.sources.forge_intake import context_of, screened
from loopwarden.sources.signatures import note_signature
from loopwarden.store.protocol import WEBHOOKS, Entry

# An entry can weigh 25 MB.
BATCH = 50


def start(runtime: Runtime) -> None:
    # A person's daemon shares the team's Redis, and has to leave the team's deliveries alone.
    if any(source.receives for source in runtime.settings.webhooks.values()):
        runtime.spawn(
            "webhooks", lambda: feed_engine(runtime.engine, WEBHOOKS, partial(translate, runtime), BATCH)
        )


async def translate(runtime: Runtime, entry: Entry) -> list[Event | Dismissal]:
    try:
        if len(entry.fields.get("body", b"")) > LARGE_BYTES:
            name, found = await asyncio.to_thread(_read, runtime.settings, entry)
        else:
            name, found = _read(runtime.settings, entry)
    except BadInput as error:
        if isinstance(error, BadSignature):
            note_signature(runtime, error.source, genuine=False)
        return [Dismissal(status=Status.REJECTED, reason=str(error))]
    note_signature(runtime, name, genuine=True)
    return await screened(runtime, "webhook", name, found)


def _read(settings: Settings, entry: Entry) -> tuple[str, list[Found]]:
    name, delivery = opened(entry, settings.webhooks)
    provider = provider_of(settings.webhooks[name].provider)
    return name, provider.translate(delivery, context_of(settings, name))
