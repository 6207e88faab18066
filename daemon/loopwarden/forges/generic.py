"""loopwarden's own events, from any script: one JSON object, an array of them, or JSON Lines."""

import msgspec
from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Context, Delivery, Found
from loopwarden.forges.provider import Provider
from loopwarden.forges.signatures import hub_signed, standard_signed
from loopwarden.model.parsing import event_lines, parse_event

HEADERS = ("webhook-id",)
MOST_EVENTS = 10_000


def verify(delivery: Delivery, key: bytes, arrived: float) -> bool:
    return standard_signed(delivery, key, arrived) or hub_signed(delivery, key)


def scrub(delivery: Delivery) -> bytes:
    return delivery.body


def translate(delivery: Delivery, _: Context) -> list[Found]:
    texts = _split(delivery.body.removeprefix(b"\xef\xbb\xbf").strip())
    if len(texts) > MOST_EVENTS:
        raise BadInput(f"the body holds {len(texts)} events; send at most {MOST_EVENTS} in one delivery")
    events = [parse_event(text) for text in texts]
    if not (sent := delivery.headers.get("webhook-id")):
        return [*events]
    return [
        each if each.id else replace(each, id=f"{sent[:200]}.{index}") for index, each in enumerate(events)
    ]


def _split(body: bytes) -> list[bytes]:
    try:
        if body.startswith(b"["):
            return [bytes(each) for each in msgspec.json.decode(body, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(body, type=msgspec.Raw))]
    except (msgspec.DecodeError, RecursionError):
        return list(event_lines(body.splitlines()))


PROVIDER = Provider(HEADERS, verify, scrub, translate)
