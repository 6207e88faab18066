import asyncio


async def until(condition):
    """Awaits the condition again and again, and returns its first true value."""
    async with asyncio.timeout(30):
        while not (value := await condition()):
            await asyncio.sleep(0.01)
    return value
