"""loopwarden's own events, from any script: one JSON object, an array of them, or JSON Lines."""

from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Context, Delivery, Found
from loopwarden.forges.provider import Provider
from loopwarden.forges.signatures import hub_signed, standard_signed
from loopwarden.model.parsing import MAX_EVENTS, events_in, parse_event

HEADERS = ("webhook-id",)


def verify(delivery: Delivery, key: bytes, arrived: float) -> bool:
    return standard_signed(delivery, key, arrived) or hub_signed(delivery, key)


def scrub(delivery: Delivery) -> bytes:
    return delivery.body


def translate(delivery: Delivery, _: Context) -> list[Found]:
    texts = events_in(delivery.body)
    if len(texts) > MAX_EVENTS:
        raise BadInput(f"the body holds {len(texts)} events; send at most {MAX_EVENTS} in one delivery")
    events = [parse_event(text) for text in texts]
    if not (sent := delivery.headers.get("webhook-id")):
        return [*events]
    return [
        each if each.id else replace(each, id=f"{sent[:200]}.{index}") for index, each in enumerate(events)
    ]


PROVIDER = Provider(HEADERS, verify, scrub, translate)
