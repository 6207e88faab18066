"""The systemd units, as they are installed for this very installation."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopwarden import locations
from loopwarden.autostart import UNIT


def unit_path(system: bool) -> Path:
    if system:
        return Path("/etc/systemd/system") / UNIT
    return locations.user_unit(UNIT)


def unit_text(system: bool, program: Sequence[str], environment: Mapping[str, str]) -> str:
    shipped = locations.shipped("systemd") / ("system" if system else "user") / UNIT
    # Only the arguments have their variables expanded.
    words = [program[0], *(word.replace("$", "$$") for word in program[1:])]
    lines = [f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()]
    lines.append(f"ExecStart={' '.join(map(_quoted, words))} serve")
    return re.sub(r"(?m)^ExecStart=.*$", lambda _: "\n".join(lines), shipped.read_text())


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./=:+-]+", word):
        return word
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'
