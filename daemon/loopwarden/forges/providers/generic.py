"""A webhook for loopwarden's own events, from any script: a JSON object, an array, or JSON Lines."""

from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Delivery, has_github_signature, has_standard_signature
from loopwarden.forges.providers import Provider
from loopwarden.forges.translation import SourceContext, Translated
from loopwarden.model.parsing import MAX_EVENTS, events_in, parse_event

HEADERS = ("webhook-id",)


def verify(delivery: Delivery, key: bytes, arrived: float) -> bool:
    return has_standard_signature(delivery, key, arrived) or has_github_signature(delivery, key)


def scrub(delivery: Delivery) -> bytes:
    return delivery.body


def translate(delivery: Delivery, _: SourceContext) -> list[Translated]:
    texts = events_in(delivery.body)
    if len(texts) > MAX_EVENTS:
        raise BadInput(f"the body holds {len(texts)} events; send at most {MAX_EVENTS} in one delivery")
    delivery_id = delivery.headers.get("webhook-id", "")[:200]
    return [
        replace(event, id=f"{delivery_id}.{index}") if delivery_id and not event.id else event
        for index, event in enumerate(map(parse_event, texts))
    ]


PROVIDER = Provider(HEADERS, verify, scrub, translate)
