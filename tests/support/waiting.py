"""Waiting on a condition, never for a fixed time."""

import asyncio
import inspect
import time

import psutil

PATIENCE = 60


def wait_for(condition, timeout=PATIENCE, pause=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(pause)
    return value


async def eventually(condition, timeout=PATIENCE):
    """The same inside an event loop; `condition` may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        await asyncio.sleep(0.01)


def has_ended(process):
    """Of a `psutil.Process`. An orphan stays a zombie where nothing collects it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
