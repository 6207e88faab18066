"""A delivery as an entry of the webhook stream.

The built-in receiver strips secrets, which voids the sender's signature, so it adds a seal of its own.
Anyone else's relay stores the delivery as it came, and the daemon verifies that.
"""

import hmac
from collections.abc import Mapping

import msgspec

from loopwarden.errors import BadInput
from loopwarden.evidence.masking import masked, masked_json
from loopwarden.forges.delivery import MAX_BYTES, Delivery
from loopwarden.forges.table import provider_of
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.store.protocol import Entry

_HEADERS = msgspec.json.Decoder(dict[str, str | int | list[str]])


class BadSignature(BadInput):
    def __init__(self, source: str, cause: str) -> None:
        super().__init__(cause)
        self.source = source


def is_genuine(delivery: Delivery, source: WebhookSettings, arrived: float) -> bool:
    if not (keys := source.signing_keys):
        return source.insecure
    verify = provider_of(source.provider).verify
    return any(verify(delivery, key, arrived) for key in keys)


def sealed(name: str, source: WebhookSettings, delivery: Delivery) -> dict[str, bytes]:
    """The entry for a delivery that is genuine."""
    provider = provider_of(source.provider)
    kept = {
        key: ascii(delivery.headers[key][:200])[1:-1] for key in provider.headers if key in delivery.headers
    }
    body = masked_json(delivery._replace(body=provider.scrub(delivery)).payload)
    fields = {"source": name.encode(), "headers": msgspec.json.encode(masked(kept)), "body": body}
    if keys := source.signing_keys:
        fields["seal"] = _seal(keys[0], fields)
    return fields


def opened(entry: Entry, sources: Mapping[str, WebhookSettings]) -> tuple[str, Delivery]:
    """The source's name and its delivery. Raises BadInput unless the entry is whole and genuine."""
    fields = entry.fields
    for needed in ("source", "headers", "body"):
        if needed not in fields:
            raise BadInput(f"the stream entry has no `{needed}` field")
    name = fields["source"].decode(errors="replace")
    if (source := sources.get(name)) is None:
        raise BadInput(f"`source` is {name[:64]!r}, which is not among this daemon's [webhooks]")
    if len(fields["body"]) > MAX_BYTES and "seal" not in fields:
        raise BadInput(f"`body` is larger than {MAX_BYTES // 2**20} MB")
    delivery = Delivery(_headers(fields["headers"]), fields["body"])
    if "seal" in fields and source.signing_keys:
        if not any(hmac.compare_digest(fields["seal"], _seal(key, fields)) for key in source.signing_keys):
            raise BadSignature(
                name, f"the `seal` is wrong: the relay and the daemon need the same secret for {name}"
            )
    elif not is_genuine(delivery, source, entry.arrived):
        raise BadSignature(name, f"the signature is missing, or was not made with the secret of {name}")
    return name, delivery


def _headers(text: bytes) -> dict[str, str]:
    try:
        headers = _HEADERS.decode(text)
    except (msgspec.MsgspecError, UnicodeError):
        raise BadInput("`headers` is not a JSON object of names and values") from None
    return {
        key.lower(): " ".join(value) if isinstance(value, list) else str(value)
        for key, value in headers.items()
    }


def _seal(key: bytes, fields: Mapping[str, bytes]) -> bytes:
    # A key of its own, so that a seal and a sender's signature can never stand in for each other.
    seal = hmac.new(b"seal:" + key, digestmod="sha256")
    for name in ("source", "headers", "body"):
        seal.update(b"%d:" % len(fields[name]))
        seal.update(fields[name])
    return seal.hexdigest().encode()
