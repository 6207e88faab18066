"""Small JSON files that are replaced whole, so that no crash leaves half of one."""

import json
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from loopwarden.driver.records import plain
from loopwarden.errors import BadInput
from loopwarden.locations import decode_text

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
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w") as file:
            file.write(json.dumps(plain(value), indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
