"""Tells systemd how the daemon is doing, when systemd asks to know."""

import asyncio
import os
import socket
import time
from contextlib import suppress

from loopwarden.engine.engine import Engine


def tell(message: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
        manager.setblocking(False)
        manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


async def feed_watchdog(engine: Engine) -> None:
    """Each feeding follows a turn of the engine, so an engine that hangs gets the daemon restarted."""
    allowed = os.environ.get("WATCHDOG_USEC", "")
    if not allowed.isdecimal() or os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return
    while True:
        asked = time.monotonic()
        engine.nudge()
        await asyncio.sleep(int(allowed) / 1e6 / 4)
        if engine.turned >= asked:
            tell("WATCHDOG=1")
