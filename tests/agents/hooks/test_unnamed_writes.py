"""A command that changes files without naming them still gives edits."""

import pytest

from loopwarden.workspace import tracked_files
from loopwarden.workspace.versions import Versions
from tests.agents.recorded import CART
from tests.support.repos import commit

SCRIPT = "sed -i.bak 's/= [0-9]/= 5/' cart.py\n"
PATCH = "--- a/cart.py\n+++ b/cart.py\n@@ -1,2 +1,2 @@\n-DISCOUNT = 0\n+DISCOUNT = 5\n \n"


async def edits(claude):
    return [(each.path, each.old[:12], each.new[:12]) for each in await claude.events("edit")]


@pytest.mark.parametrize(
    "command",
    [
        "sh fix.sh",
        "git apply fix.patch",
        "sed -i.bak s/0/5/ *.py",
        "ls *.py | xargs sed -i.bak s/0/5/",
        "python3 - <<'E'\nimport glob\nfor f in glob.glob('*.py'):\n"
        "    t = open(f).read(); open(f, 'w').write(t.replace('0', '5'))\nE",
    ],
)
async def test_the_change_is_an_edit_with_its_text_and_can_be_rolled_back(claude, shop, command):
    commit(shop, {"fix.sh": SCRIPT, "fix.patch": PATCH})
    await claude.shell(command, run=True)

    assert await edits(claude) == [("cart.py", "DISCOUNT = 0", "DISCOUNT = 5")]
    versions = claude.runtime.component(Versions)
    assert versions.content(versions.steps(claude.loop, "cart.py")[0].digest).text == CART


async def test_what_a_person_changed_before_the_command_is_not_the_agents(claude, shop):
    commit(shop, {"fix.sh": SCRIPT, "tax.py": "RATE = 1\n"})
    await claude.shell("sh -c : && python3 -c pass", run=True)
    (shop / "cart.py").write_text("DISCOUNT = 3\n")
    (shop / "tax.py").write_text("RATE = 22\n")
    await claude.shell("sh fix.sh", run=True)

    assert await edits(claude) == [("cart.py", "DISCOUNT = 3", "DISCOUNT = 5")]


async def test_an_edit_made_while_the_command_runs_is_reported_once(claude, shop):
    call = claude.payload("pre-shell", tool_input={"command": "sh slow.sh"})
    await claude.send(call)
    (shop / "cart.py").write_text("DISCOUNT = 1\n")
    await claude.send("post-edit")
    await claude.send(call | {"hook_event_name": "PostToolUse"})

    assert len(await claude.events("edit")) == 1


async def test_a_data_file_that_a_script_writes_each_time_is_its_output(claude, shop):
    commit(shop, {"train.sh": "echo 1 >> scores.csv\n", "scores.csv": ""})
    for _ in range(3):
        await claude.shell("sh train.sh", run=True)

    assert len(await claude.events("edit")) == 1


async def test_many_files_or_a_removed_one_are_named_without_their_text(claude, shop):
    notes = {f"note{number:02}.py": "" for number in range(12)}
    commit(
        shop, {**notes, "all.sh": "for f in note*; do echo x > $f; done\n", "move.sh": "mv cart.py b.py\n"}
    )
    await claude.shell("sh all.sh", run=True)
    await claude.shell("sh move.sh", run=True)

    assert [each.writes for each in await claude.events("command")] == [list(notes), ["cart.py"]]
    assert await edits(claude) == []


async def test_what_git_puts_back_is_no_edit(claude, shop):
    (shop / "cart.py").write_text("DISCOUNT = 3\n")
    await claude.shell("git stash -q && python3 -c pass", run=True)

    assert await edits(claude) == []


@pytest.mark.parametrize(
    ("command", "seen"),
    [("sh fix.sh", True), ("git apply fix.patch", True), ("sed -i.bak s/0/5/ *.py", False)],
)
async def test_in_a_large_worktree_only_the_files_that_are_mentioned_are_looked_at(
    claude, shop, monkeypatch, command, seen
):
    monkeypatch.setattr(tracked_files, "MOST_FILES", 2)
    commit(shop, {"fix.sh": SCRIPT, "fix.patch": PATCH})
    await claude.shell(command, run=True)

    assert await edits(claude) == [("cart.py", "DISCOUNT = 0", "DISCOUNT = 5")] * seen
