import itertools

import msgspec
import pytest

from loopwarden.model.outcomes import Outcome
from loopwarden.sources import files
from loopwarden.sources.files import Watches, hints
from loopwarden.sources.files import watch as watching
from loopwarden.workspace.places import Places
from tests.support.repos import make_repo
from tests.support.waiting import eventually


class Watched:
    """A real watch on a real engine, with a record of all that the watch submitted."""

    def __init__(self, runtime, root):
        self.runtime, self.root = runtime, root
        self.sent: list[tuple[msgspec.Struct, Outcome]] = []
        self._marks = itertools.count()
        admit, settle, as_sent = runtime.engine.admit, runtime.engine.settle, {}

        async def admitting(events, *rest):
            inputs = await admit(events, *rest)
            as_sent.update(zip(map(id, inputs), events, strict=True))
            return inputs

        def settling(submissions):
            def record(_):
                for each in submissions:
                    self.sent += zip([as_sent[id(item)] for item in each.inputs], each.outcomes, strict=False)

            (settled := settle(submissions)).add_done_callback(record)
            return settled

        runtime.engine.admit, runtime.engine.settle = admitting, settling
        runtime.provide(Places())
        files.start(runtime)

    def status(self):
        return self.runtime.component(Watches).statuses()[0]

    def events(self, kind):
        found = [event for event, _ in self.sent if type(event).__name__.lower() == kind]
        return [event for event in found if not (getattr(event, "path", None) or "").startswith("mark-")]

    def edited(self):
        return [edit.path for edit in self.events("edit")]

    def dismissed(self, status):
        return [each.reason for each in self.events("dismissal") if each.status == status]

    async def save(self, name, text):
        """Write the file, and give its edit."""
        before = len(self.events("edit"))
        (self.root / name).write_text(text)
        return (await eventually(lambda: [e for e in self.events("edit")[before:] if e.path == name]))[0]

    async def caught_up(self):
        """Everything done so far has been judged once a later save has."""
        name = f"mark-{next(self._marks)}"
        (self.root / name).write_text("mark")
        await eventually(lambda: any(getattr(event, "path", None) == name for event, _ in self.sent))

    async def loop(self):
        return await self.runtime.reader.loop(self.status().loop)

    async def loop_until_stopped(self, name="cart.py", keeping=""):
        for attempt in range(1, 9):
            await self.save(name, f"{keeping}total = {attempt}\n")
        assert (await self.loop()).standing.verdict == "stop"


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "shop", {"cart.py": "total = 0\n", "tax.py": "rate = 0\n"})


@pytest.fixture
def watch(make_runtime, monkeypatch):
    """It looks sooner than the daemon's does, which only makes it likelier to catch a writer halfway."""
    monkeypatch.setattr(hints, "_QUIET_MS", 5)
    monkeypatch.setattr(watching, "_IDLE_SECONDS", 0.1)
    monkeypatch.setattr(watching, "_WHEN_POLLING", (0.1, 10))

    async def start(root, wait=True, others=(), state_dir=None, redis=None, **settings):
        extra = {key: value for key, value in (("state_dir", state_dir), ("redis", redis)) if value}
        watched = Watched(make_runtime(watch=[{"path": root, **settings}, *others], **extra), root)
        if wait:
            await eventually(
                lambda: all(each.ready for each in watched.runtime.component(Watches).statuses())
            )
        return watched

    return start
