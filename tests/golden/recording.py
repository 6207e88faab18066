"""Records what a user sees of each sample story: its outcomes, its notices and its reports.

`make golden` writes the recordings again. Read the diff before you commit it.
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

import msgspec

from loopwarden.engine.engine import Engine
from loopwarden.engine.replay import Replay
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Kind, as_text
from loopwarden.model.parsing import parse_event
from loopwarden.reports.render import as_markdown
from loopwarden.reports.report import build_report
from loopwarden.settings import Settings
from loopwarden.store.protocol import Transaction

STORIES = sorted((Path(__file__).parents[1] / "rules" / "samples").glob("*.jsonl"))
RECORDED = Path(__file__).parent / "recorded"
TIME_ZONE = "UTC"


async def record(story, state_dir):
    """A replay decides, so no clock takes part. A store holds the history for the reports to read."""
    settings = Settings(state_dir=state_dir)
    replay, runtime = Replay(settings), Runtime(Engine(settings.open_store(), settings))
    lines, reports, history = [], [], {}
    try:
        for text in story.read_bytes().splitlines():
            (decision,) = replay.play([parse_event(text)])
            lines += map(_outcome_line, decision.outcomes)
            for loop, records in decision.history.items():
                history.setdefault(loop, []).extend(records)
            for notice in decision.notices:
                lines += [f"    {line}".rstrip() for line in _notice_lines(notice)]
                if notice.kind in (Kind.STOP, Kind.ESCALATE):
                    await runtime.store.commit(Transaction(history=history))
                    history = {}
                    report = await build_report(runtime, decision.loops[notice.loop], notice, local=False)
                    reports += ["", f"======== report of notice {notice.id}", as_markdown(report).rstrip()]
    finally:
        await runtime.store.close()
    return "\n".join([*lines, *reports, ""])


def _outcome_line(outcome):
    standing = "/".join(filter(None, [outcome.verdict, outcome.rule]))
    extras = {"deny": outcome.deny, "notice": outcome.notice, "receipt": outcome.receipt}
    details = [f"{name}={msgspec.json.encode(value).decode()}" for name, value in extras.items() if value]
    words = [outcome.event, outcome.type, outcome.loop, outcome.status, standing, *details]
    return f"{' '.join(filter(None, words))}: {outcome.reason}".rstrip()


def _notice_lines(notice):
    details = {"notice": notice.id, "rule": notice.rule, "branch": notice.branch, "sha": notice.sha}
    heading = " ".join(f"{name}={value}" for name, value in details.items() if value)
    return [heading, *as_text(notice).splitlines()]


async def record_all():
    RECORDED.mkdir(exist_ok=True)
    for old in RECORDED.iterdir():
        old.unlink()
    for story in STORIES:
        with tempfile.TemporaryDirectory() as state_dir:
            text = await record(story, Path(state_dir))
        (RECORDED / f"{story.stem}.txt").write_bytes(text.encode())


if __name__ == "__main__":
    os.environ["TZ"] = TIME_ZONE
    time.tzset()
    asyncio.run(record_all())
