"""The rules hold for the real output of every recorded tool."""

import json
from collections import defaultdict

import pytest

from tests.support.story import Story


@pytest.mark.parametrize("pipe", ["", " 2>&1 | tail -200"])
def test_each_tools_unmoved_failure_stops_and_its_pass_lifts_the_stop(shared, pipe):
    folder = shared / "data" / "check-outputs"
    families = defaultdict(dict)
    for row in map(json.loads, (folder / "index.jsonl").read_text().splitlines()):
        output = (folder / row["file"]).read_text(errors="replace")
        families[row["family"]][row["variant"]] = (
            row["command"] + pipe,
            output,
            0 if pipe else row["exit_code"],
        )
    mendable = {name: runs for name, runs in families.items() if "pass" in runs}
    assert len(mendable) >= 20
    for name, runs in mendable.items():
        story = Story()
        for n in range(8):
            story.rework(f"part{n}.py")
            story.run(*runs["a-again" if n % 2 else "a"])
        assert story.standing == ("stop", "same-failure"), name
        assert story.run(*runs["pass"]).verdict == "ok", name
