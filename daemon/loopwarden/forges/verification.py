"""Verifies that a webhook delivery comes from a sender who knows the secret.

The built-in receiver removes secrets from a delivery before it puts it on the webhook stream. That voids the
sender's signature, so the receiver adds its own signature, the seal. A user's own relay stores the delivery
unchanged, and the daemon then verifies the sender's signature. Repeated failures are a health fault, since
they mean that the secret is wrong.
"""

import hmac
from collections import Counter
from collections.abc import Mapping

import msgspec

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.evidence.secrets import masked, masked_json
from loopwarden.forges.delivery import MAX_BYTES, Delivery
from loopwarden.forges.providers import provider_of
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.store.protocol import Entry

_FAILURES_FOR_A_FAULT = 3
"""One failure is no fault, since anyone who knows the address can cause it."""
_ENTRY_FIELDS = ("source", "headers", "body")
_HEADERS = msgspec.json.Decoder(dict[str, str | int | list[str]])


class BadSignature(BadInput):
    def __init__(self, source: str, cause: str) -> None:
        super().__init__(cause)
        self.source = source


class _SignatureFailures(Counter[str]):
    """For each webhook, the number of deliveries refused since the last genuine one."""


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.receives:
            runtime.expect(f"signature:{name}")
    runtime.provide(_SignatureFailures())


def note_signature(runtime: Runtime, name: str, *, genuine: bool) -> None:
    """Updates a webhook's health after a delivery's signature was checked."""
    if (failures := runtime.find(_SignatureFailures)) is None:
        return
    failures[name] = 0 if genuine else failures[name] + 1
    if genuine or failures[name] >= _FAILURES_FOR_A_FAULT:
        detail = "" if genuine else f"the last {failures[name]} deliveries were refused for their signature"
        mend = (
            f"Give the sender, [webhooks.{name}] and any relay the same secret. "
            "Then have the sender deliver again what was refused."
        )
        runtime.report(f"signature:{name}", genuine, detail, vital=False, mend=mend)


def is_genuine(delivery: Delivery, source: WebhookSettings, arrived: float) -> bool:
    if not (keys := source.signing_keys):
        return source.insecure
    verify = provider_of(source.provider).verify
    return any(verify(delivery, key, arrived) for key in keys)


def seal_entry(name: str, source: WebhookSettings, delivery: Delivery) -> dict[str, bytes]:
    """Makes the stream entry for a delivery that was found genuine."""
    provider = provider_of(source.provider)
    headers = {
        key: ascii(delivery.headers[key][:200])[1:-1] for key in provider.headers if key in delivery.headers
    }
    body = masked_json(delivery._replace(body=provider.scrub(delivery)).payload)
    fields = {"source": name.encode(), "headers": msgspec.json.encode(masked(headers)), "body": body}
    if keys := source.signing_keys:
        fields["seal"] = _seal(keys[0], fields)
    return fields


def open_entry(entry: Entry, sources: Mapping[str, WebhookSettings]) -> tuple[str, Delivery]:
    """Returns the source's name and the delivery. Raises BadInput unless the entry is whole and genuine."""
    fields = entry.fields
    for needed in _ENTRY_FIELDS:
        if needed not in fields:
            raise BadInput(f"the stream entry has no `{needed}` field")
    name = fields["source"].decode(errors="replace")
    if (source := sources.get(name)) is None:
        raise BadInput(f"`source` is {name[:64]!r}, which is not among this daemon's [webhooks]")
    if len(fields["body"]) > MAX_BYTES and "seal" not in fields:
        raise BadInput(f"`body` is larger than {MAX_BYTES // 2**20} MB")
    delivery = Delivery(_parse_headers(fields["headers"]), fields["body"])
    if "seal" in fields and source.signing_keys:
        if not any(hmac.compare_digest(fields["seal"], _seal(key, fields)) for key in source.signing_keys):
            cause = f"the `seal` is wrong: the relay and the daemon need the same secret for {name}"
            raise BadSignature(name, cause)
    elif not is_genuine(delivery, source, entry.arrived):
        raise BadSignature(name, f"the signature is missing, or was not made with the secret of {name}")
    return name, delivery


def _parse_headers(text: bytes) -> dict[str, str]:
    try:
        headers = _HEADERS.decode(text)
    except (msgspec.MsgspecError, UnicodeError):
        raise BadInput("`headers` is not a JSON object of names and values") from None
    return {
        key.lower(): " ".join(value) if isinstance(value, list) else str(value)
        for key, value in headers.items()
    }


def _seal(key: bytes, fields: Mapping[str, bytes]) -> bytes:
    # The prefix makes the key differ from the sender's, so a seal can never pass for a sender's signature.
    seal = hmac.new(b"seal:" + key, digestmod="sha256")
    for name in _ENTRY_FIELDS:
        seal.update(b"%d:" % len(fields[name]))
        seal.update(fields[name])
    return seal.hexdigest().encode()
