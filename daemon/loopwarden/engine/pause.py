"""A pause: verdicts are still reached and published, and nothing is denied. It outlasts a restart."""

import math
import time
from datetime import UTC, datetime

from loopwarden.engine.engine import Engine
from loopwarden.errors import CannotWrite

_FILE = "paused-until"


def restore_pause(engine: Engine) -> None:
    try:
        engine.paused_until = float((engine.settings.state_dir / _FILE).read_text())
    except (FileNotFoundError, ValueError):
        engine.paused_until = 0.0


def pause(engine: Engine, seconds: float | None) -> None:
    """With no length, until ``unpause``."""
    engine.paused_until = math.inf if seconds is None else time.time() + seconds
    file = engine.settings.state_dir / _FILE
    try:
        file.write_text(str(engine.paused_until))
    except OSError as error:
        raise CannotWrite(
            f"paused, but a restart would end it: cannot write {file}: {error.strerror}"
        ) from None


def unpause(engine: Engine) -> None:
    engine.paused_until = 0.0
    file = engine.settings.state_dir / _FILE
    try:
        file.unlink(missing_ok=True)
    except OSError as error:
        raise CannotWrite(
            f"unpaused, but a restart would pause again: cannot remove {file}: {error.strerror}"
        ) from None


def describe_pause(engine: Engine) -> dict[str, object]:
    paused = time.time() < engine.paused_until
    timed = paused and math.isfinite(engine.paused_until)
    return {
        "paused": paused,
        "paused_until": datetime.fromtimestamp(engine.paused_until, UTC) if timed else None,
    }
