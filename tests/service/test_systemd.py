import asyncio

from loopwarden.model.events import Edit
from loopwarden.service import systemd
from loopwarden.service.daemon import feed_watchdog
from tests.support.waiting import eventually


async def test_the_watchdog_starves_while_the_engine_hangs(make_runtime, monkeypatch):
    runtime, told, nudges, hung = make_runtime(), [], [], asyncio.Event()
    nudge = runtime.engine.nudge

    async def hang(*_):
        hung.set()
        await asyncio.Event().wait()

    monkeypatch.setenv("WATCHDOG_USEC", "20000")
    monkeypatch.setattr(systemd, "notify", told.append)
    monkeypatch.setattr(runtime.engine, "nudge", lambda: (nudges.append(len(told)), nudge()))
    runtime.spawn("watchdog", lambda: feed_watchdog(runtime.engine))
    await eventually(lambda: told)

    monkeypatch.setattr(runtime.store, "load", hang)
    runtime.spawn("edit", lambda: runtime.engine.submit(Edit(loop="shop", path="cart.py")))
    await hung.wait()
    nudges.clear()
    await eventually(lambda: len(nudges) > 5)
    assert len(told) == nudges[0]
