"""The consumers that loopwarden's is compared with: python -m benchmarks.peers KIND URL

The FastStream consumers only deduplicate, count and publish, and not in one transaction.
"""

import asyncio
import json
import sys

from redis.asyncio import Redis

EVENTS, OUTCOMES, GROUP = "loopwarden:events", "loopwarden:outcomes", "peers"
BATCH = 500
_WEEK = 7 * 86400


async def bare(url: str) -> None:
    """XREADGROUP and XACK, and nothing else."""
    client = Redis.from_url(url, protocol=2)
    await client.xgroup_create(EVENTS, GROUP, "0", mkstream=True)
    while True:
        for _, entries in await client.xreadgroup(GROUP, "one", {EVENTS: ">"}, count=BATCH, block=1000):
            await client.xack(EVENTS, GROUP, *(entry_id for entry_id, _ in entries))


def _outcome(event: dict, new: bool) -> dict[str, str]:
    status = "counted" if new else "duplicate"
    return {"outcome": json.dumps({"event": event["id"], "loop": event["loop"], "status": status})}


async def faststream(url: str, batched: bool) -> None:
    from faststream.redis import RedisBroker, StreamSub

    client, broker = Redis.from_url(url, protocol=2), RedisBroker(url, logger=None)

    async def one(message: dict) -> None:
        event = _event_in(message)
        if new := await client.set(f"seen:{event['id']}", 1, nx=True, ex=_WEEK):
            await client.hincrby(f"count:{event['loop']}", event["type"])
        await client.xadd(OUTCOMES, _outcome(event, new))

    async def many(messages: list[dict]) -> None:
        events, pipeline = [_event_in(message) for message in messages], client.pipeline(transaction=False)
        for event in events:
            pipeline.set(f"seen:{event['id']}", 1, nx=True, ex=_WEEK)
        for event, new in zip(events, await pipeline.execute(), strict=True):
            if new:
                pipeline.hincrby(f"count:{event['loop']}", event["type"])
            pipeline.xadd(OUTCOMES, _outcome(event, new))
        await pipeline.execute()

    stream = StreamSub(EVENTS, group=GROUP, consumer="one", batch=batched, max_records=BATCH)
    broker.subscriber(stream=stream)(many if batched else one)
    await broker.start()
    await asyncio.Event().wait()


def _event_in(message: dict) -> dict:
    event = message["event"]
    return event if isinstance(event, dict) else json.loads(event)


if __name__ == "__main__":
    kind, url = sys.argv[1:]
    asyncio.run(bare(url) if kind == "bare" else faststream(url, batched=kind == "batched"))
