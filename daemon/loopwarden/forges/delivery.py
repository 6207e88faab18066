"""A webhook delivery, and what it can be translated into."""

import json
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.text import decode as text_of

MAX_BYTES = 25 * 1024 * 1024
LARGE_BYTES = 512 * 1024
"""Past this size a body is worked on in a thread, so that hooks are still answered."""

T = TypeVar("T")
_FORM_FIELD = b"payload="


class Delivery(NamedTuple):
    headers: Mapping[str, str]
    """Looked up by names in lower case."""
    body: bytes

    @property
    def payload(self) -> bytes:
        """The JSON, also where it was sent as a form."""
        if not self.body.startswith(_FORM_FIELD):
            return self.body
        return unquote_to_bytes(self.body[len(_FORM_FIELD) :].partition(b"&")[0].replace(b"+", b" "))


class Context(NamedTuple):
    """What a translation has to know of the settings."""

    own_labels: Collection[str] = ()
    has_token: bool = False


class Lookup(Struct, tag="lookup"):
    """A delivery left something out, which the API can tell."""

    loop: str
    what: Literal["checks", "remarks"]
    sha: str = ""
    """For a branch; a pull request's head is asked for."""


class Relabelled(Struct):
    """A pull request's labels have changed, and the delivery does not say which."""

    loop: str


Found = Event | Dismissal | Lookup | Relabelled


def ignored(reason: str) -> list[Found]:
    return [Dismissal(status=Status.IGNORED, reason=reason)]


def unused(kind: str, action: str | None = None) -> list[Found]:
    return ignored(f"{kind[:60]!r} events{f' with action {action[:60]!r}' if action else ''} are not used")


def decode(text: bytes, kind: type[T]) -> T:
    """Raises BadInput, which names the field. Broken Unicode in someone's text is replaced."""
    try:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(_encoded(json.loads(text_of(text))), type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"the body is not what the provider documents: {str(error)[:300]}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the body is not JSON: {str(error)[:300]}") from None


def without(text: bytes, *names: str) -> bytes:
    """The JSON with no field of these names, at any depth."""
    content = text_of(text)
    if not any(f'"{name}"' in content for name in names):
        return text

    def kept(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in names}

    try:
        return _encoded(json.loads(content, object_hook=kept))
    except (ValueError, RecursionError):
        # It may hold a secret that cannot be found. What stands in for it is rejected in the same way.
        return b"unreadable"


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
