import time
from pathlib import Path

from loopwarden.engine import consumers
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.reports import component
from tests.support.waiting import eventually


async def test_a_report_is_of_its_moment_even_if_the_loop_has_moved_on(begin):
    work = begin(serving=False)
    await work.stall()
    path = Path((await work.loop()).report)
    await work.tell("reset", reason="Try later.py")
    await work.rework("later.py")
    assert (await work.check()).verdict == "done"
    component.start(work.runtime)
    await eventually(path.exists)
    text = path.read_text()
    assert text.startswith("# Stopped")
    assert "test_total" in text
    assert "later.py" not in text


async def test_a_report_is_written_once(begin):
    work = begin(serving=False)
    await work.stall()
    path = await component.ensure_report(work.runtime, await work.loop())
    written = path.read_text()
    await work.rework("later.py")
    assert await component.ensure_report(work.runtime, await work.loop()) == Path((await work.loop()).report)
    assert (path.read_text(), list(path.parent.iterdir())) == (written, [path])


async def test_loops_stopped_by_a_callers_own_limits_have_a_report_each(begin):
    work = begin(serving=False)
    for name in ("shop", "blog"):
        await work.beside(name).rework()
        loop = await work.beside(name).loop()
        loop.standing = Finding(Verdict.STOP, "edits", "cart.py was edited once")
        assert (
            (await component.ensure_report(work.runtime, loop)).read_text().startswith(f"# Stopped: `{name}`")
        )


async def test_old_reports_go_unless_their_loop_still_stands_on_them(begin):
    work = begin(serving=False)
    paths = []
    for each in (work, work.beside("blog")):
        await each.stall()
        paths.append(await component.ensure_report(work.runtime, await each.loop()))
    await work.tell("reset", reason="Round once")
    await component.expire_reports(work.runtime, time.time())
    assert [path.exists() for path in paths] == [True, True]
    await component.expire_reports(work.runtime, time.time() + work.runtime.settings.retention.loops + 1)
    assert [path.exists() for path in paths] == [False, True]


async def test_a_report_that_cannot_be_written_hides_no_stop_and_is_written_later(begin, monkeypatch, caplog):
    monkeypatch.setattr(consumers, "ABANDONED_SECONDS", 0.05)
    monkeypatch.setattr(consumers, "_WAIT_SECONDS", 0.05)
    work = begin(serving=False)
    await work.stall()
    path = Path((await work.loop()).report)
    path.parent.touch()
    component.start(work.runtime)
    await eventually(lambda: "cannot write the report" in caplog.text)
    assert await component.report_path(work.runtime, await work.loop()) is None
    path.parent.unlink()
    await eventually(path.exists)
