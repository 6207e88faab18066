import pytest

from loopwarden.model.parsing import convert_event
from loopwarden.reports import component
from loopwarden.reports.report import build_report
from tests.support import story


class Work:
    """One loop of a running engine, and what an agent does in it."""

    def __init__(self, runtime, name="shop"):
        self.runtime, self.name, self.version = runtime, name, 0

    def beside(self, name):
        return Work(self.runtime, name)

    async def tell(self, kind, /, **fields):
        (outcome,) = await self.runtime.engine.submit(
            convert_event({"type": kind, "loop": self.name} | fields)
        )
        return outcome

    async def rework(self, path="cart.py", **fields):
        self.version += 1
        texts = {"old": f"rate = {self.version - 1}\n", "new": f"rate = {self.version}\n"}
        return await self.tell("edit", path=path, **texts | fields)

    async def check(self, *failing, value=41, **fields):
        output = story.pytest_output(failing, 12 - len(failing), value)
        return await self.tell(
            "check", **{"result": "fail" if failing else "pass", "output": output} | fields
        )

    async def test(self, *failing, command="pytest -q"):
        output = story.pytest_output(failing, 12 - len(failing))
        return await self.tell("command", command=command, output=output, exit_code=int(bool(failing)))

    async def stall(self):
        """A declared loop that stops on `test_total`."""
        await self.tell("open", goal="The tests pass", check="pytest -q", max=9)
        await self.check("total")
        for _ in range(2):
            await self.rework()
            outcome = await self.check("total")
        assert outcome.verdict == "stop"
        return outcome

    async def loop(self):
        return await self.runtime.reader.loop(self.name)

    async def package(self):
        return await build_report(self.runtime, await self.loop())

    async def feedback(self):
        return [each for each in await self.runtime.reader.notices(self.name) if each.kind == "feedback"]


@pytest.fixture
async def begin(make_runtime):
    def begin_(name="shop", serving=True, **settings):
        runtime = make_runtime(**settings)
        if serving:
            component.start(runtime)
        return Work(runtime, name)

    return begin_
