"""A destination on loopback, and notices for it."""

import asyncio
import json
import time
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from loopwarden.model.notices import Kind, Notice

QUICK = {"first_retry": "10ms", "longest_retry": "40ms"}


class Receiver:
    """`answer(message)` gives a status, or None to hang."""

    def __init__(self):
        self.answer = lambda message: 200
        self.headers, self.calls, self.taken = {}, [], []

    async def handle(self, request):
        body = await request.read()
        self.calls.append((time.monotonic(), dict(request.headers), body))
        message = json.loads(body or "{}")
        if (status := self.answer(message)) is None:
            await asyncio.Event().wait()
        if status == 200:
            self.taken.append(message)
        return web.Response(status=status, headers=self.headers)

    def ids(self):
        return [message["id"] for message in self.taken]

    def sink(self, **more):
        return {"kind": "webhook", "url": self.url, **more}


async def publish(runtime, *ids, kind=Kind.STOP, loop="shop", summary="looping", **more):
    for each in ids:
        notice = Notice(id=each, time=datetime.now(UTC), loop=loop, kind=kind, summary=summary, **more)
        await runtime.store.append("notices", {"notice": msgspec.json.encode(notice)})
