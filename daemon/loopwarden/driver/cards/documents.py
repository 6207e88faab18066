"""Small JSON files that are replaced whole, so that no crash leaves half of one."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from loopwarden.driver.records import plain
from loopwarden.errors import BadInput
from loopwarden.locations import decode_text
from loopwarden.workspace.writing import write_whole

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T | None:
    """None if there is no such file."""
    try:
        stored = json.loads(decode_text(path.read_bytes()))
        return msgspec.convert(stored, kind, dec_hook=lambda make, text: make(text))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, msgspec.ValidationError) as error:
        raise BadInput(f"cannot read {path}, which is left as it is: {error}") from None


def write_json(path: Path, value: object) -> None:
    try:
        write_whole(path, f"{json.dumps(plain(value), indent=2)}\n".encode())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
