"""A real `loopwarden serve` in its own process, and an engine in the test's own."""

import asyncio
import json
import os
import subprocess

import pytest

from loopwarden.client import Client
from loopwarden.locations import program
from tests.support.waiting import wait_for


class Daemon:
    def __init__(self, folder, settings="", args=(), env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.state_dir = folder / "state"
        self.config = folder / "config.toml"
        self.log = folder / "serve.log"
        self.configure(settings)
        self.env = {**os.environ, "LOOPWARDEN_CONFIG": str(self.config), **(env or {})}
        self.client = Client(self.state_dir, autostart=False)
        self._args = [str(arg) for arg in args]
        self.process = None

    def configure(self, settings):
        self.config.write_text(f"state_dir = {json.dumps(str(self.state_dir))}\n{settings}")

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*program(), "serve", *self._args],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self.process.poll() is not None or self.client.running())
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process is not None and self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
                raise

    @property
    def url(self):
        """Needs `listen = "127.0.0.1:0"` under `[http]`."""
        return f"http://{self.client.get('/v1/daemon')['address']}"

    def run(self, *args, env=None, **options):
        """Run a command of the program against this daemon."""
        command = [*program(), *map(str, args)]
        return subprocess.run(command, env=self.env | (env or {}), capture_output=True, text=True, **options)

    def loops(self):
        return {loop["loop"]: loop for loop in self.client.get("/v1/loops")["loops"]}

    def outcomes(self):
        return list(self.client.lines("/v1/outcomes", format="jsonl"))

    def notices(self):
        return list(self.client.lines("/v1/notices", format="jsonl"))


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(settings_as_toml)` gives a running daemon."""
    daemons = []

    def start(settings="", args=(), env=None):
        daemons.append(Daemon(tmp_path_factory.mktemp("daemon"), settings, args, env))
        return daemons[-1].start()

    yield start
    for daemon in daemons:
        daemon.stop()


@pytest.fixture
async def make_runtime(tmp_path_factory):
    """`make_runtime(**settings)` gives a runtime with a turning engine and no parts; start those you test."""
    from loopwarden.engine.engine import Engine
    from loopwarden.engine.runtime import Runtime
    from loopwarden.settings import Settings

    made = []

    def make(site="test", **values):
        settings = Settings.model_validate({"state_dir": tmp_path_factory.mktemp("state"), **values})
        engine = Engine(settings.open_store(), settings, site)
        made.append((Runtime(engine), asyncio.create_task(engine.run())))
        return made[-1][0]

    yield make
    for runtime, turning in made:
        await runtime.close()
        turning.cancel()
        await asyncio.wait([turning])
        await runtime.store.close()
