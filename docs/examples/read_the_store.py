"""Reads SQLite or a team's Redis directly. Leave every write to the daemon, and send it events instead."""

import asyncio
import json

from loopwarden.client import Client
from loopwarden.settings import load_settings
from loopwarden.store.protocol import BEGINNING, OUTCOMES


async def print_outcomes() -> None:
    store = load_settings().open_store()
    try:
        for entry in await store.read(OUTCOMES, BEGINNING):
            outcome = json.loads(entry.fields["outcome"])
            print(outcome["loop"], outcome["status"])
    finally:
        await store.close()


Client().emit([{"type": "edit", "loop": "shop", "path": "cart.py"}])
asyncio.run(print_outcomes())  # It also prints every outcome that was stored before.

# It prints:
# shop counted
