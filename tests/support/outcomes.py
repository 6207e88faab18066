"""Waiting for what an engine in the test's own process publishes."""

import json

from loopwarden.store.protocol import OUTCOMES
from tests.support.waiting import eventually


async def outcomes(runtime, count):
    async def enough():
        found = [json.loads(entry.fields["outcome"]) async for entry in runtime.reader.entries(OUTCOMES)]
        return len(found) >= count and found

    return await eventually(enough)
