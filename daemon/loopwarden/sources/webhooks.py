"""Consumes the webhook stream: each delivery is verified, translated and given to the engine."""

from functools import partial

from msgspec.structs import replace

from loopwarden.engine.runtime import Runtime
from loopwarden.engine.streams import feed
from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Context, Lookup
from loopwarden.forges.envelope import opened
from loopwarden.forges.table import PROVIDERS
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.settings import Settings
from loopwarden.store.protocol import WEBHOOKS, Entry

BATCH = 100


def start(runtime: Runtime) -> None:
    # A person's daemon shares the team's Redis, and has to leave the team's deliveries alone.
    if any(source.receives for source in runtime.settings.webhooks.values()):
        translate = partial(_translate, runtime.settings)
        runtime.spawn("webhooks", lambda: feed(runtime.engine, WEBHOOKS, translate, BATCH))


def _translate(settings: Settings, entry: Entry) -> list[Event | Dismissal]:
    try:
        name, delivery = opened(entry, settings.webhooks)
        found = PROVIDERS[settings.webhooks[name].provider].webhook.translate(delivery, Context())
    except BadInput as error:
        return [Dismissal(status=Status.REJECTED, reason=str(error))]
    return [
        each if isinstance(each, Dismissal) else replace(each, source=f"webhook:{name}")
        for each in found
        if not isinstance(each, Lookup)
    ]
