import pytest
from aiohttp import web

from loopwarden.sinks import component, delivery
from tests.sinks.stage import QUICK, Receiver


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_route("*", "/{rest:.*}", receiver.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hushhush"
    yield receiver
    await runner.cleanup()


@pytest.fixture
def daemon(make_runtime, monkeypatch):
    monkeypatch.setattr(delivery, "REPORT_SECONDS", 0)  # nothing writes reports here

    def start(sinks, notify=QUICK, **settings):
        runtime = make_runtime(sinks=sinks, notify=notify, **settings)
        component.start(runtime)
        return runtime, runtime.component(component.Sinks)

    return start
