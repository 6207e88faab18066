"""A change to a settings file is judged by what it does to the guard."""

import json

import pytest

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import Shim
from loopwarden.agents.install.draft import Draft
from tests.agents.recorded import denies
from tests.support.repos import write

CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"


@pytest.fixture(params=["user", "project"])
def top(request, home, shop):
    """A folder in which every client's hooks are installed."""
    draft, project = Draft(), shop if request.param == "project" else None
    for client in CLIENTS.values():
        client.install(draft, project, Shim.here(client.name, request.param))
    for file, text in draft.changes().items():
        write(file.parent, {file.name: text})
    return project or home


async def rewriting(claude, file, **keys):
    content = json.dumps(json.loads(file.read_text()) | keys)
    return await claude.send("pre-write", tool_input={"file_path": str(file), "content": content})


async def editing(claude, file, old, new):
    return await claude.send(
        "pre-edit", tool_input={"file_path": str(file), "old_string": old, "new_string": new}
    )


async def test_other_settings_may_be_changed_beside_the_hooks(claude, top):
    assert await rewriting(claude, top / CLAUDE, permissions={"allow": ["Bash(make)"]}, env={"CI": "1"}) == {}
    assert await rewriting(claude, top / CLAUDE, disableAllHooks=False) == {}
    assert await rewriting(claude, top / GEMINI, hooksConfig={"disabled": ["their-linter"]}) == {}
    assert (
        await editing(
            claude,
            top / ".codex/config.toml",
            "[mcp_servers.loopwarden]",
            'model = "m"\n[mcp_servers.loopwarden]',
        )
        == {}
    )


@pytest.mark.parametrize("file", [CLAUDE, ".claude/settings.local.json"])
async def test_a_permission_can_be_added_to_settings_that_hold_no_hooks(claude, shop, file):
    write(shop, {file: '{"permissions": {"allow": []}}\n'})

    assert await editing(claude, shop / file, "[]", '["Bash(make)"]') == {}
    assert denies(await editing(claude, shop / file, "[]}", '[]}, "disableAllHooks": true'))


async def test_a_change_that_removes_or_switches_off_the_hooks_is_denied(claude, top):
    line = Shim.here("gemini-cli", "user").line()
    replies = [
        await rewriting(claude, top / CLAUDE, hooks={}),
        await rewriting(claude, top / CLAUDE, disableAllHooks=True),
        await rewriting(claude, top / CLAUDE, env={"LOOPWARDEN_STATE_DIR": "/elsewhere"}),
        await editing(claude, top / CLAUDE, '"PreToolUse": [\n      {', '"PreToolUse": [{"matcher": "LS",'),
        await editing(claude, top / CLAUDE, '"PreToolUse":', '"PreToolUse"'),
        await editing(claude, top / CLAUDE, '"timeout": 5', '"timeout": 0'),
        await rewriting(claude, top / GEMINI, hooksConfig={"enabled": False}),
        await rewriting(claude, top / GEMINI, hooksConfig={"disabled": [line]}),
        await editing(claude, top / ".codex/hooks.json", '"Stop": [', '"Stop": [{"hooks": []},'),
        await editing(
            claude,
            top / ".codex/config.toml",
            "[mcp_servers.loopwarden]",
            "features.hooks = false\n[mcp_servers.loopwarden]",
        ),
    ]

    assert [denies(reply) for reply in replies] == [True] * len(replies)


@pytest.mark.parametrize(
    "command",
    [
        "echo x >> .loopwarden.toml",
        "sed -i s/5/50/ .loopwarden.toml",
        "rm .loop*",
        "git rm -q .loopwarden.toml",
        "mv .loopwarden.toml old.toml",
        "git mv mine.toml .loopwarden.toml",
        "git checkout other -- .loopwarden.toml",
        "cp /tmp/lax.toml api/.loopwarden.toml",
    ],
)
async def test_an_agent_cannot_change_the_repositorys_settings_through_the_shell(claude, shop, command):
    write(shop, {".loopwarden.toml": ""})

    assert denies(await claude.shell(command))


async def test_an_agent_may_read_and_commit_the_repositorys_settings_but_not_edit_them(claude, shop):
    write(shop, {".loopwarden.toml": "# none\n"})

    assert denies(await editing(claude, shop / ".loopwarden.toml", "none", "some"))
    assert await claude.shell("cat .loopwarden.toml && git add .loopwarden.toml && rm -f *.toml") == {}
