"""What the rules are told of a client's calls."""

import json

import pytest

from loopwarden.agents.calls import HookProcess
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.clients.formats import LooseJson
from tests.agents.clients.test_transcripts import LINES, append
from tests.agents.recorded import AT_THE_KEYBOARD, Hooks, denies, halts, sample
from tests.support.repos import git

RED = "FAILED test_cart.py::test_total - assert 9 == 10\n1 failed in 0.1s\n"


def same_turn(events):
    """Numbers the turns in the order in which they appear."""
    labels = list(dict.fromkeys(each.turn for each in events))
    return [labels.index(each.turn) if each.turn else None for each in events]


async def results(hooks):
    return [
        (each.command, each.output, each.exit_code, each.background) for each in await hooks.events("command")
    ]


async def start_job(claude, command="pytest", job="b1"):
    response = {"stdout": "", "backgroundTaskId": job}
    await claude.send("post-shell-ok", tool_input={"command": command}, tool_response=response)


async def read_job_file(claude, content):
    asked = {"file_path": "/tmp/claude/tasks/b1.output"}
    await claude.send("post-read", tool_input=asked, tool_response={"file": {"content": content}})


def notification(status, summary, file="/gone"):
    tags = {"task-id": "b1", "output-file": file, "status": status, "summary": summary}
    return "<task-notification>\n" + "\n".join(f"<{tag}>{text}</{tag}>" for tag, text in tags.items())


async def test_claude_codes_calls_up_to_a_batch_or_a_prompt_are_one_turn(claude):
    names = "session-start pre-edit post-edit post-read batch-denied post-shell-ok prompt post-read"
    for name in names.split():
        await claude.send(name)

    assert same_turn(await claude.events("intent", "edit", "tool", "command")) == [0, 0, 0, 1, 2]


async def test_a_turn_whose_end_is_never_reported_does_not_hide_repeats_for_ever(claude):
    await claude.send("session-start")
    for number in range(66):
        await claude.send("post-read", tool_response=f"line {number}")

    assert same_turn(await claude.events("tool"))[-3:] == [0, None, None]


@pytest.mark.parametrize("client", ["codex", "gemini-cli"])
async def test_the_transcript_tells_turns_apart(hooks, tmp_path):
    file = tmp_path / "transcript.jsonl"
    for number in (1, 2):
        append(file, LINES[hooks.client](number, 500))
        for name in ("pre-shell", "pre-edit"):
            await hooks.send(name, transcript_path=str(file))

    assert same_turn(await hooks.events("intent")) == [0, 0, 1, 1]


@pytest.mark.parametrize("client", ["gemini-cli"])
async def test_a_gemini_subagents_calls_are_not_all_one_turn(hooks, tmp_path):
    append(file := tmp_path / "transcript.jsonl", LINES[hooks.client](1, 500))
    for name in ("pre-subagent", "pre-shell"):
        await hooks.send(name, transcript_path=str(file))

    assert same_turn(await hooks.events("intent")) == [None]


async def test_a_commands_folder_is_where_it_started(claude, shop):
    (shop / "api").mkdir()
    for command, before, after in [
        ("cd api && ls", "", "api"),
        ("ls", "api", "api"),
        (f"cd {shop}; ls", "api", ""),
    ]:
        call = claude.payload("pre-shell", tool_input={"command": command}, cwd=str(shop / before))
        await claude.send(call)
        await claude.send(call | {"hook_event_name": "PostToolUse", "cwd": str(shop / after)})

    assert [each.folder for each in await claude.events("command")] == ["", "api", ""]


def batch_of(response):
    call = {"tool_name": "Edit", "tool_input": {"file_path": "cart.py"}, "tool_response": response}
    return {"tool_calls": [call]}


@pytest.mark.parametrize(
    ("client", "name", "fields"),
    [
        (
            "claude-code",
            "batch-denied",
            batch_of("<tool_use_error>Sibling tool call errored</tool_use_error>"),
        ),
        (
            "claude-code",
            "batch-denied",
            batch_of("<tool_use_error>Cancelled: parallel tool call Bash errored"),
        ),
        ("claude-code", "post-shell-failing", {"is_interrupt": True}),
        ("claude-code", "post-shell-failing", {"error": "Exit code 137\n[Request interrupted by user]"}),
        ("claude-code", "post-shell-ok", {"tool_response": {"stdout": "..", "interrupted": True}}),
        ("codex", "post-shell-ok", {"tool_response": "aborted by user after 170.7s"}),
        ("gemini-cli", "post-shell-ok", {"tool_response": {"llmContent": "Command was cancelled by user."}}),
        ("opencode", "post-shell-ok", {"output": {"output": "..\n\nUser aborted the command\n"}}),
    ],
)
async def test_a_cancelled_call_gives_no_event(hooks, name, fields):
    await hooks.send(name, **fields)

    assert await hooks.events("intent", "edit", "command", "tool") == []


@pytest.mark.parametrize(
    ("response", "text"),
    [
        ({"type": "text", "file": {"filePath": "a.py", "content": "one\ntwo", "numLines": 2}}, "one\ntwo"),
        ([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}], "one\ntwo"),
        ({"mode": "content", "filenames": [], "content": "a.py:1:one"}, "a.py:1:one"),
        ({"filenames": ["a.py", "b.py"], "durationMs": 12}, "a.py\nb.py"),
        ({"success": True, "task": {"subject": "Mend it"}}, "success: True\ntask: subject: Mend it"),
    ],
)
async def test_a_tools_output_is_its_text_without_the_envelope(claude, response, text):
    await claude.send("post-read", tool_response=response)

    assert [each.output for each in await claude.events("tool")] == [text]


async def test_two_screenshots_differ_only_if_their_images_do(claude):
    for data in ("AAAA", "BBBB", "AAAA"):
        await claude.send("post-read", tool_response=[{"type": "image", "source": {"data": data}}])

    first, second, third = (each.output for each in await claude.events("tool"))
    assert first == third != second


async def test_a_notification_brings_a_background_runs_result_once(claude, tmp_path):
    (file := tmp_path / "b1.output").write_text(RED)
    await start_job(claude)
    await claude.send("prompt", prompt=notification("failed", '"exit code 0" failed with exit code 1', file))
    await read_job_file(claude, RED + "\n[exited with code 1]\n")

    assert await results(claude) == [("pytest", "", None, True), ("pytest", RED, 1, False)]
    assert await claude.events("prompt") == []


async def test_reading_a_jobs_file_is_waiting_until_the_job_has_ended(claude):
    await start_job(claude)
    for content in ("", "collecting", "collecting", RED + "\n[exited with code 1]\n"):
        await read_job_file(claude, content)

    assert [each.output for each in await claude.events("tool")] == ["collecting"]
    assert (await results(claude))[1:] == [("pytest", RED, 1, False)]


@pytest.mark.parametrize(
    ("tool", "responses"),
    [
        ("TaskOutput", [{"task": {"task_id": "b1", "status": "failed", "output": RED, "exitCode": 1}}]),
        (
            "BashOutput",
            [
                {"shellId": "b1", "status": "running", "stdout": RED[:20]},
                {"shellId": "b1", "status": "failed", "stdout": RED[20:], "exitCode": 1},
            ],
        ),
    ],
)
async def test_a_poll_brings_a_background_runs_result(claude, tool, responses):
    await start_job(claude)
    for response in responses:
        await claude.send("post-read", tool_name=tool, tool_response=response)

    assert (await results(claude))[1:] == [("pytest", RED, 1, False)]


async def test_an_old_jobs_output_is_no_run_on_newer_code_and_a_killed_job_has_no_result(claude):
    await start_job(claude)
    await claude.send("prompt", prompt=notification("completed", '"tests" completed (exit code 0)'))
    await claude.send("post-edit")
    await read_job_file(claude, "3 passed\n[exited with code 0]")
    await start_job(claude, "make test")
    await claude.send("prompt", prompt=notification("killed", '"tests" was stopped'))

    assert [each[2:] for each in await results(claude)] == [(None, True), (0, False), (None, True)]


@pytest.mark.parametrize("client", ["gemini-cli"])
async def test_geminis_background_run_is_put_together_from_two_tools(hooks):
    async def call(name, said, **asked):
        await hooks.send(
            "post-shell-ok", tool_name=name, tool_input=asked, tool_response={"llmContent": said}
        )

    await call(
        "run_shell_command", "Command moved to background (PID: 99999999). Output hidden.", command="pytest"
    )
    await call("read_background_output", f"Full Log Output:\n{RED}", pid=99999999)
    await call("list_background_processes", "- [PID 99999999] EXITED: `pytest` (Exit Code: 1)")

    assert (await results(hooks))[1:] == [("pytest", RED, None, False), ("pytest", RED, 1, False)]


@pytest.mark.parametrize("client", ["gemini-cli"])
async def test_geminis_exit_code_is_found_in_the_output_of_a_remote_command(hooks):
    said = '<untrusted_context source="shell_remote">\nOutput: no\nExit Code: 8\n</untrusted_context>'
    await hooks.send("post-shell-ok", tool_response={"llmContent": said})

    assert [each[1:3] for each in await results(hooks)] == [("no", 8)]


@pytest.mark.parametrize("client", ["codex"])
@pytest.mark.parametrize("polled", ["at once", "later", "never"])
async def test_codexs_slow_command_has_its_whole_output_and_folder_once(hooks, shop, tmp_path, polled):
    (shop / "my api").mkdir()
    file = tmp_path / "rollout.jsonl"
    call = hooks.payload("pre-shell", tool_input={"command": "pytest"}, transcript_path=str(file))
    await hooks.send(call)
    ran = {
        "id": call["tool_use_id"],
        "exit_code": 1,
        "aggregated_output": RED,
        "cwd": (shop / "my api").as_uri(),
    }
    append(file, {"payload": {"item": {"type": "CommandExecution", **ran}}})
    if polled != "at once":
        await hooks.send("pre-edit", transcript_path=str(file))
    if polled != "never":
        await hooks.send(call | {"hook_event_name": "PostToolUse", "tool_response": "1 failed in 0.1s\n"})

    assert await results(hooks) == [("pytest", RED, 1, False)]
    assert [each.folder for each in await hooks.events("command")] == ["my api"]


@pytest.mark.parametrize(
    ("source", "originator", "attended"),
    [("cli", "codex-tui", True), ("vscode", "Codex Desktop", True), ("vscode", "nightly_bot", False)],
)
def test_a_program_that_embeds_codex_is_no_person(tmp_path, source, originator, attended):
    (file := tmp_path / "rollout.jsonl").write_text(
        json.dumps({"payload": {"source": source, "originator": originator}})
    )
    call = CLIENTS["codex"].read(LooseJson(sample("codex", "prompt") | {"transcript_path": str(file)}))

    assert CLIENTS["codex"].attended(call, HookProcess()) == attended


@pytest.mark.parametrize("tool", ["Monitor", "PowerShell"])
async def test_claude_codes_other_shells_are_held_to_the_same_rules(claude, tool):
    assert denies(await claude.shell("loopwarden resume", tool_name=tool))


async def test_a_long_output_is_read_from_the_file_that_claude_code_keeps(claude, tmp_path):
    (file := tmp_path / "output.txt").write_text("building\n" * 5000 + RED)
    response = {"stdout": "building\n" * 3000, "persistedOutputPath": str(file)}
    await claude.send("post-shell-ok", tool_input={"command": "pytest | cat"}, tool_response=response)

    assert "test_total" in (await results(claude))[0][1]


@pytest.mark.parametrize(
    ("task", "finishes"),
    [
        ({"type": "shell", "command": "pytest -q"}, False),
        ({"type": "shell", "command": "gh run watch 7"}, False),
        ({"type": "workflow"}, False),
        ({"type": "monitor"}, False),
        ({"type": "shell", "command": "npm run dev"}, True),
        ({"type": "shell", "command": "npx jest --watchAll"}, True),
        ({"type": "shell", "command": "pytest -q", "status": "completed"}, True),
    ],
)
async def test_waiting_for_background_work_is_no_finish_unless_it_never_ends(claude, task, finishes):
    await claude.send("stop", background_tasks=[{"status": "running"} | task])

    assert len(await claude.events("claim")) == finishes


@pytest.mark.parametrize(
    "fields", [{"source": "loop_wakeup"}, {"source": "schedule_wakeup"}, {"prompt": "Go on"}]
)
async def test_a_timers_prompt_lifts_no_escalation(claude, fields):
    await claude.send("stop", session_crons=[{"id": "1", "prompt": "Go on"}])
    await claude.escalate()

    assert halts(await claude.send("prompt", environment=AT_THE_KEYBOARD, **fields))


async def test_a_finish_without_words_is_still_a_claim(claude):
    await claude.send("stop", last_assistant_message="")

    assert [each.text for each in await claude.events("claim")] == [""]


@pytest.mark.parametrize("by", ["the agent", "a person"])
async def test_the_first_event_on_a_new_branch_says_where_the_session_came_from(claude, shop, by):
    await claude.send("post-edit")
    if by == "the agent":
        await claude.shell("git switch -qc next", run=True)
    else:
        git(shop, "switch", "-c", "next")
        await claude.send("pre-read")
        await claude.send("pre-edit")
    await claude.send("post-edit")

    moved = Hooks(claude.runtime, claude.client, shop)
    assert [each.came_from for each in await moved.events("command", "intent", "edit")] == [claude.loop, ""]
