"""Small JSON files that are replaced whole, so that no crash leaves half of one."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from loopwarden.driver.records import jsonable
from loopwarden.errors import BadInput
from loopwarden.locations import decode_text
from loopwarden.workspace.contents import write_whole

T = TypeVar("T")
Tell = Callable[[str], None]


def read_json(path: Path, kind: type[T]) -> T | None:
    """None if there is no such file."""
    try:
        stored = json.loads(decode_text(path.read_bytes()), parse_float=_number)
        return msgspec.convert(stored, kind, dec_hook=lambda make, text: make(text))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"cannot read {path}, which is left as it is: {error}") from None


def _number(literal: str) -> float:
    """Some tools write 1 as 1.0, which must still do where a whole number belongs."""
    return int(number) if (number := float(literal)).is_integer() else number


def read_or_set_aside(
    path: Path, kind: type[T], tell: Tell, remedy: str, sound: Callable[[T], object] = lambda _: True
) -> T | None:
    """For a file that can be done without: a damaged one is moved away, and reads as missing."""
    with suppress(BadInput):
        if (value := read_json(path, kind)) is None or sound(value):
            return value
    aside = path.with_name(f"{path.name}.damaged")
    try:
        path.replace(aside)
    except OSError as error:
        raise BadInput(f"{path} is damaged, and cannot be moved away: {error.strerror}. Remove it.") from None
    tell(f"{path} is damaged, and is kept as {aside.name}. {remedy}")
    return None


def write_json(path: Path, value: object) -> None:
    try:
        write_whole(path, f"{json.dumps(jsonable(value), indent=2)}\n".encode())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
