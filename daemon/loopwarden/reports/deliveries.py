"""Remembers what became of a loop's latest notices at each sink."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.evidence.text import clip
from loopwarden.model.notices import Kind, Notice

MOST_DELIVERIES = 200
_CAUSE_SIZE = 200

DeliveryState = Literal["delivered", "retrying", "failed"]


class SinkDelivery(Struct):
    notice: str
    sink: str
    state: DeliveryState
    time: datetime
    cause: str = ""


class _Deliveries(Struct):
    latest: list[SinkDelivery] = []


async def deliveries_of(runtime: Runtime, loop: str) -> list[SinkDelivery]:
    """The oldest comes first."""
    return (await _collection(runtime).get(loop) or _Deliveries()).latest


async def record_deliveries(
    runtime: Runtime, sink: str, state: DeliveryState, notices: Iterable[tuple[object, str | None]]
) -> None:
    """Each message comes with the cause of its failure. Only those that are a loop's notices cost a write."""
    now, by_loop = datetime.now(UTC), defaultdict(list)
    for notice, cause in notices:
        if isinstance(notice, Notice) and notice.kind not in (Kind.HEALTH, Kind.TEST):
            cause = clip(mask_secrets(cause or ""), _CAUSE_SIZE)
            by_loop[notice.loop].append(SinkDelivery(notice.repeats or notice.id, sink, state, now, cause))
    for loop, new in by_loop.items():
        await _collection(runtime).update(loop, partial(_with, new))


def _with(new: list[SinkDelivery], stored: _Deliveries | None) -> _Deliveries:
    """Once a sink has delivered a notice, a reminder that fails does not undo that."""
    latest: dict[tuple[str, str], SinkDelivery] = {}
    for each in [*(stored.latest if stored else ()), *new]:
        earlier = latest.get((each.notice, each.sink))
        if earlier is None or earlier.state != "delivered":
            latest[each.notice, each.sink] = each
    return _Deliveries(list(latest.values())[-MOST_DELIVERIES:])


def _collection(runtime: Runtime) -> Collection[_Deliveries]:
    return Collection(runtime.store, "deliveries", _Deliveries, runtime.settings.retention.loops)
