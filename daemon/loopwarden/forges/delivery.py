"""A webhook delivery as it arrived, with the functions that providers use to check and read one."""

import base64
import binascii
import hmac
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec

from loopwarden.errors import BadInput
from loopwarden.text import decode

MAX_BYTES = 25 * 1024 * 1024
LARGE_BYTES = 512 * 1024
"""A larger body is processed in a thread, so that the daemon keeps answering hooks."""
TOLERANCE_SECONDS = 300

T = TypeVar("T")
_FORM_FIELD = b"payload="


class Delivery(NamedTuple):
    headers: Mapping[str, str]
    """Look headers up by their lower-case names."""
    body: bytes

    @property
    def payload(self) -> bytes:
        """The JSON, taken out of the form if the sender wrapped it in one."""
        if not self.body.startswith(_FORM_FIELD):
            return self.body
        return unquote_to_bytes(self.body[len(_FORM_FIELD) :].partition(b"&")[0].replace(b"+", b" "))


def equals_secret(given: str, expected: bytes) -> bool:
    """Compares in constant time, as every check of a signature must."""
    return hmac.compare_digest(given.encode(errors="replace"), expected)


def is_hex_hmac(given: str, key: bytes, content: bytes) -> bool:
    return equals_secret(given.lower(), hmac.digest(key, content, "sha256").hex().encode())


def has_github_signature(delivery: Delivery, key: bytes) -> bool:
    scheme, _, given = delivery.headers.get("x-hub-signature-256", "").partition("=")
    return scheme == "sha256" and is_hex_hmac(given, key, delivery.body)


def has_standard_signature(delivery: Delivery, key: bytes, arrived: float) -> bool:
    """Checks a Standard Webhooks signature.

    The standard's library compares the timestamp with the present time, so it would refuse a delivery
    that has waited in the stream.
    """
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
    return any(equals_secret(given, expected) for given in headers.get("webhook-signature", "").split())


def decode_json(text: bytes, kind: type[T]) -> T:
    """Reads a forge's JSON. A null, in a field or in a list, counts as if it had been left out."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        return msgspec.convert(_without_nulls(msgspec.json.decode(text)), kind)


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value if each is not None] if isinstance(value, list) else value


def parse_payload(text: bytes, kind: type[T]) -> T:
    """Replaces broken Unicode, and raises a BadInput that names the field for any other fault."""
    try:
        try:
            return decode_json(text, kind)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            return decode_json(_encode(json.loads(decode(text))), kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"the body is not what the provider documents: {str(error)[:300]}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the body is not JSON: {str(error)[:300]}") from None


def without_fields(text: bytes, *names: str) -> bytes:
    """Removes the fields with these names from the JSON, at any depth."""
    content = decode(text)
    if not any(f'"{name}"' in content for name in names):
        return text

    def other_fields(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in names}

    try:
        return _encode(json.loads(content, object_hook=other_fields))
    except (ValueError, RecursionError):
        # Malformed JSON may hide a secret, so it is not stored. This placeholder is rejected just the same.
        return b"unreadable"


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
