"""The ways in which senders prove that they know the secret. All compare in constant time."""

import base64
import binascii
import hmac
import re

from loopwarden.forges.delivery import Delivery

TOLERANCE_SECONDS = 300


def same(given: str, expected: bytes) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected)


def signs(given: str, key: bytes, content: bytes) -> bool:
    """``given`` is the HMAC-SHA256 in hex."""
    return bool(given) and same(given.lower(), hmac.digest(key, content, "sha256").hex().encode())


def hub_signed(delivery: Delivery, key: bytes) -> bool:
    scheme, _, given = delivery.headers.get("x-hub-signature-256", "").partition("=")
    return scheme == "sha256" and signs(given, key, delivery.body)


def standard_signed(delivery: Delivery, key: bytes, arrived: float) -> bool:
    """Standard Webhooks. Its library judges a timestamp by the clock, which fails an entry that waited."""
    headers = delivery.headers
    stamp = headers.get("webhook-timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", stamp) or abs(arrived - int(stamp)) > TOLERANCE_SECONDS:
        return False
    if key.startswith(b"whsec_"):
        try:
            key = base64.b64decode(key.removeprefix(b"whsec_") + b"==") or key
        except binascii.Error:
            return False
    content = f"{headers.get('webhook-id', '')}.{stamp}.".encode(errors="replace") + delivery.body
    expected = b"v1," + base64.b64encode(hmac.digest(key, content, "sha256"))
    return any(same(given, expected) for given in headers.get("webhook-signature", "").split())
