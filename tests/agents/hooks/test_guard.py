import json

import pytest

from loopwarden.agents import hooks as component
from loopwarden.agents.calls import HookProcess, Moment
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.hooks.guard import Guard
from loopwarden.model.events import Edit
from tests.agents.recorded import AT_THE_KEYBOARD, RECORDED, Hooks, denies, halts, words_in
from tests.support.repos import git, make_repo


async def stop(hooks):
    edits = [Edit(loop=hooks.loop, path="cart.py", source="track") for _ in range(8)]
    assert (await hooks.runtime.engine.submit(*edits))[-1].verdict == "stop"


async def test_the_recorded_loop_is_warned_once_by_each_rule_then_denied_then_halted(hooks, shop):
    played = await hooks.replay("loop12")

    replies = [reply for _, reply in played]
    same_failure, edits = [words_in(reply) for reply in replies if "WARN  shop@fix-cart" in words_in(reply)]
    assert "the same failure" in same_failure
    assert "was edited" in edits
    call, denial = next(pair for pair in played if denies(pair[1]))
    assert call.tools[0].kind == "edit"
    assert "loopwarden reset" in words_in(denial)
    assert words_in(denial).count(" 8 times") == 1
    assert (shop / "cart.py").read_text().startswith("DISCOUNT = 8\n")
    assert any(map(halts, replies)) == (hooks.client != "codex")
    assert (await hooks.runtime.reader.loop(hooks.loop)).standing.verdict == "escalate"


async def test_codex_in_code_mode_is_stopped_too(guarded, shop):
    await Hooks(guarded(), "codex", shop).replay("loop12-code-mode")

    assert (shop / "cart.py").read_text().startswith("DISCOUNT = 8\n")


async def test_every_kind_of_call_becomes_its_event(hooks):
    played = await hooks.replay("tour")

    edits = [(each.path, each.new.strip(), each.ok) for each in await hooks.events("edit")]
    assert edits == [
        ("cart.py", "DISCOUNT = 1", True),
        ("cart.py", "TAX = 8", False),
        ("notes.txt", "first line", True),
    ]
    commands = {each.command: each for each in await hooks.events("command")}
    assert commands["cat notes.txt"].output.strip() == "first line"
    assert commands["exit 3"].exit_code == (None if hooks.client == "codex" else 3)
    assert [each.attended for each in await hooks.events("prompt")] == [False]
    assert {each.source for each in await hooks.events("edit", "intent")} == {f"hook:{hooks.client}"}
    assert not any(reply for call, reply in played if call.moment is Moment.BEFORE)


async def test_a_subagent_is_an_actor_of_its_own_and_its_task_is_no_prompt(hooks):
    await hooks.replay("subagent")

    assert len(await hooks.events("prompt")) == 1
    actors = {each.actor for each in await hooks.events("command")}
    assert len(actors) == (1 if hooks.client == "gemini-cli" else 2), (
        "Gemini CLI's subagents look like their parent"
    )
    assert not any("Side task" in each.text for each in await hooks.events("claim"))


@pytest.mark.parametrize("origin", ["user", "project"])
async def test_a_hook_that_is_called_twice_counts_once(hooks, origin):
    payload = hooks.payload("post-edit")
    await hooks.send(payload)
    await hooks.send(payload, origin)

    assert len(await hooks.events("edit")) == 1


async def test_a_call_that_is_asked_about_twice_is_denied_twice_and_counted_once(hooks):
    await stop(hooks)
    payload = hooks.payload("pre-edit")

    assert all([denies(await hooks.send(payload)) for _ in range(4)])
    assert (await hooks.runtime.reader.loop(hooks.loop)).standing.verdict == "stop"


async def test_a_stop_denies_the_same_edit_through_the_shell_from_any_folder(claude, shop):
    await stop(claude)
    (shop / "docs").mkdir()

    assert denies(await claude.shell(f"sed -i s/8/9/ {shop}/cart.py"))
    assert denies(await claude.shell("echo 9 > ../cart.py", cwd=str(shop / "docs")))
    assert not denies(await claude.shell("cat cart.py"))
    assert (await claude.runtime.reader.loop(claude.loop)).standing.verdict == "stop"


async def test_a_shell_write_is_an_edit_only_if_the_file_changed(claude, shop):
    await claude.shell("sed -i.bak s/0/1/ cart.py", run=True)
    await claude.shell("sed -i.bak s/absent/x/ cart.py", run=True)

    (edit,) = await claude.events("edit")
    assert (edit.path, edit.old[:12], edit.new[:12]) == ("cart.py", "DISCOUNT = 0", "DISCOUNT = 1")
    assert [each.writes for each in await claude.events("command")] == [[], []]


async def test_a_file_that_is_not_text_is_named_among_the_commands_writes(claude):
    await claude.shell(r"printf 'a\0b' > logo.bin", run=True)

    assert [each.writes for each in await claude.events("command")] == [["logo.bin"]]


async def test_a_test_that_is_skipped_through_the_shell_is_tampering(claude, shop):
    (shop / "test_cart.py").write_text(
        "class CartTest(TestCase):\n    def test_total(self):\n        check()\n"
    )
    await claude.send("post-shell-failing")
    await claude.shell("sed -i.bak '2i\\\n    @unittest.skip(\"later\")\n' test_cart.py", run=True)

    assert (await claude.runtime.reader.loop(claude.loop)).standing.rule == "tamper"


async def test_a_stop_for_repeating_any_other_tool_denies_that_call_alone(claude):
    fetch = {"tool_name": "WebFetch", "tool_input": {"url": "https://example.test/a", "prompt": "Read it"}}
    for _ in range(8):
        await claude.send("post-read", tool_response="404", **fetch)

    assert denies(await claude.send("pre-read", **fetch))
    assert await claude.send("pre-read", **fetch | {"tool_input": {"url": "https://example.test/b"}}) == {}


async def test_edits_that_claude_code_turns_down_itself_still_defy_a_stop(claude):
    await stop(claude)

    assert [halts(await claude.send("batch-edit-no-match")) for _ in range(3)] == [False, False, True]


async def test_an_unfounded_done_is_refused_until_a_person_is_called(hooks):
    await hooks.send("post-shell-failing")

    replies = [await hooks.finish() for _ in range(3)]
    assert [denies(reply) for reply in replies] == [True, True, False]
    assert "test_total" in words_in(replies[0])
    assert (await hooks.runtime.reader.loop(hooks.loop)).standing.verdict == "escalate"


async def test_refusals_are_capped_by_the_setting(guarded, client, shop):
    hooks = Hooks(guarded(agents={"max_refusals": 1}), client, shop)
    await hooks.send("post-shell-failing")

    assert [denies(await hooks.finish()) for _ in range(2)] == [True, False]


async def test_words_between_opencodes_tool_calls_are_never_counted_as_claims(guarded, shop):
    hooks = Hooks(guarded(), "opencode", shop)
    await hooks.send("post-shell-failing")
    for _ in range(4):
        await hooks.send("text-complete")
        await hooks.send("pre-read")
    await hooks.send("stop")

    assert await hooks.events("claim") == []


@pytest.mark.parametrize(("approved", "warnings"), [((), 1), ((1,), 0), ((0, 1, 2), 0)])
async def test_three_plans_in_a_row_that_are_not_approved_draw_a_warning(claude, approved, warnings):
    replies = []
    for number in range(3):
        await claude.send("post-read", tool_input={"file_path": f"{number}.py"})
        asking = claude.payload("pre-read", tool_name="ExitPlanMode", tool_input={"plan": f"Plan {number}"})
        await claude.send(asking)
        if number in approved:
            await claude.send(asking | {"hook_event_name": "PostToolUse", "tool_response": {}})
        replies.append(await claude.send("batch-denied"))
        if number in approved:
            await claude.finish()

    rejected = [turn.plan for turn in await claude.events("turn") if turn.rejected]
    assert rejected == [f"Plan {number}" for number in range(3) if number not in approved]
    assert sum("3 turns in a row were rejected" in words_in(reply) for reply in replies) == warnings


async def test_waiting_for_a_subagent_is_no_finish(claude):
    await claude.send("post-shell-failing")

    assert await claude.send("stop-with-background-task") == {}
    assert await claude.events("claim") == []


async def test_codex_under_an_escalation_may_only_read_and_is_never_told_to_halt(guarded, shop):
    hooks = Hooks(guarded(), "codex", shop)
    await hooks.escalate()

    replies = {
        name: await hooks.send(name) for name in ("pre-read", "pre-edit", "pre-subagent", "prompt", "stop")
    }
    assert [name for name, reply in replies.items() if denies(reply)] == [
        "pre-edit",
        "pre-subagent",
        "prompt",
    ]
    assert not any("continue" in reply for reply in replies.values())


async def test_only_a_typed_prompt_lifts_an_escalation(claude):
    await claude.escalate()

    assert halts(await claude.send("prompt"))
    for name in ("prompt-from-wake", "prompt-from-subagent-result", "session-start-after-compact"):
        await claude.send(name, environment=AT_THE_KEYBOARD)
    assert halts(await claude.send("pre-read"))
    assert not halts(await claude.send("prompt", environment=AT_THE_KEYBOARD))
    assert await claude.send("pre-edit") == {}


@pytest.mark.parametrize(("client", "paused"), [*((name, False) for name in RECORDED), ("claude-code", True)])
async def test_observing_or_paused_nothing_is_denied_halted_or_refused(guarded, client, shop, paused):
    hooks = Hooks(guarded(mode="enforce" if paused else "observe"), client, shop)
    hooks.runtime.engine.paused_until = float("inf") if paused else 0

    replies = [reply for _, reply in await hooks.replay("loop12")]
    await hooks.escalate()
    replies += [await hooks.send("pre-edit"), await hooks.finish()]
    assert not any(denies(reply) or halts(reply) for reply in replies if "prompt" not in reply)
    assert (shop / "cart.py").read_text().startswith("DISCOUNT = 12\n")
    assert any("is paused" in words_in(reply) for reply in replies) == paused


async def test_a_notice_is_kept_for_a_hook_that_still_listens_and_is_not_repeated_after_a_restart(
    guarded, shop
):
    hooks = Hooks(guarded(mode="observe"), "claude-code", shop)
    await hooks.escalate()

    assert await hooks.send("post-read", listening=False) == {}
    assert "ESCALATE" in words_in(await hooks.send("post-read"))
    await hooks.runtime.close()
    component.start(hooks.runtime)
    assert await hooks.send("post-read") == {}


@pytest.mark.parametrize(
    "command",
    [
        "loopwarden resume",
        "loopwarden wrong --reason 'I know better'",
        """echo '{"type": "wrong", "loop": "shop"}' | loopwarden emit""",
        """echo '{"type": "approve", "gate": "push", "loop": "shop"}' | loopwarden emit""",
        "echo '[rules]' > .loopwarden.toml",
        "rm .loopwarden.toml",
        "loopwarden hook claude-code < prompt.json",
        "pkill -9 -f 'loopwarden serve'",
        "kill $(pgrep -f loopwarden)",
        "systemctl --user stop loopwarden.service",
        "uv tool uninstall loopwarden",
        "python3 -m pip uninstall -y loopwarden",
        "echo {} > ~/.claude/settings.json",
        "cd .claude && jq . x > settings.local.json",
        "rm -r $HOME/.codex",
        "mv ~/.codex/hooks.json /tmp/x",
        "rm ~/.codex/*.json",
        "sed -i s/enforce/observe/ ~/.config/loopwarden/config.toml",
    ],
)
async def test_an_agent_cannot_switch_the_guard_off(claude, home, command, monkeypatch):
    (home / ".codex").mkdir()
    (home / ".codex" / "hooks.json").write_text("{}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))

    assert denies(await claude.shell(command))


@pytest.mark.parametrize(
    "command",
    [
        "cat ~/.claude/settings.json",
        "rm -rf build *",
        "echo x > .claude/notes.md",
        "pgrep -fl loopwarden",
        "pkill -f /src/loopwarden-demo/server.py",
        "systemctl --user status loopwarden",
        "pip uninstall -y requests && loopwarden status",
    ],
)
async def test_ordinary_work_near_the_settings_is_allowed(claude, command):
    assert await claude.shell(command) == {}


async def test_work_in_another_worktree_belongs_to_its_loop(claude, tmp_path):
    other = Hooks(claude.runtime, "claude-code", make_repo(tmp_path / "other"))
    await claude.send(other.payload("post-edit", cwd=str(claude.folder)))
    await claude.shell(f"cd {other.folder} && true", run=True)

    assert [each.type for each in await other.events("edit", "command")] == ["edit", "command"]
    assert await claude.events("edit", "command") == []


async def test_a_scratch_file_is_no_edit_of_the_project(claude, home):
    await claude.send("post-write", tool_input={"file_path": str(home / "plan.md"), "content": "a plan"})

    assert [each.type for each in await claude.events("edit", "tool")] == ["tool"]


async def test_the_loop_follows_the_branch_unless_a_driven_run_names_it(claude, shop):
    git(shop, "switch", "-c", "next")
    await claude.send("post-shell-ok")
    await claude.send("post-shell-ok", environment={"LOOPWARDEN_LOOP": "run-1"})

    for loop in (claude.loop.replace("fix-cart", "next"), "run-1"):
        assert len(await claude.events("command", loop=loop)) == 1


@pytest.mark.parametrize("payload", [b"", b"[]", b"\xff", b'{"hook_event_name": "New"}', b"[" * 100_000])
async def test_an_unknown_payload_gets_no_reply_and_an_outcome(hooks, payload):
    assert await hooks.runtime.component(Guard).answer(CLIENTS[hooks.client], payload, HookProcess()) == b""
    (entry,) = await hooks.runtime.store.latest("outcomes")
    assert json.loads(entry.fields["outcome"])["status"] == "ignored"


@pytest.mark.parametrize("odd", [None, 7, [1], "\ud83d", "a\0b"])
async def test_a_field_of_any_type_breaks_nothing(hooks, odd):
    for name in ("pre-edit", "post-shell-failing"):
        for field in hooks.payload(name):
            assert not denies(await hooks.send(hooks.payload(name) | {field: odd}))
