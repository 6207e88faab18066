import json

import pytest

from loopwarden.workspace import repository_rules
from tests.agents.recorded import Hooks, sample


def claude_line(number, context):
    usage = {"input_tokens": 90, "output_tokens": 10, "cache_read_input_tokens": context - 100}
    return {"type": "assistant", "message": {"id": f"m{number}", "usage": usage}}


def codex_line(number, context):
    last = {"total_tokens": context, "cached_input_tokens": context - 100}
    info = {
        "total_token_usage": {"total_tokens": number},
        "last_token_usage": last,
        "model_context_window": 10**6,
    }
    return {"payload": {"type": "token_count", "info": info}}


def gemini_line(number, context):
    tokens = {"total": context, "cached": context - 100}
    return {"type": "gemini", "id": f"m{number}", "tokens": tokens, "model": "gemini-2.5-pro"}


LINES = {"claude-code": claude_line, "codex": codex_line, "gemini-cli": gemini_line}


def append(file, *lines):
    with file.open("a") as opened:
        opened.writelines(json.dumps(line) + "\n" for line in lines)


@pytest.mark.parametrize("client", LINES)
async def test_a_turn_has_this_runs_tokens_once_and_the_context_used(hooks, tmp_path):
    file, line = tmp_path / "transcript.jsonl", LINES[hooks.client]
    append(file, line(1, 500))
    await hooks.send("session-start", transcript_path=str(file))
    append(file, line(2, 1000), line(2, 1000), line(3, 500_000))
    with file.open("a") as opened:
        opened.write(json.dumps(line(4, 900_000))[:-5])
    await hooks.send("stop", transcript_path=str(file))

    (turn,) = await hooks.events("turn")
    assert (turn.tokens, turn.context) == (200, pytest.approx(0.5, abs=0.03))


async def test_a_filling_context_is_reported_before_the_turn_ends(claude, tmp_path):
    file = tmp_path / "transcript.jsonl"
    for number, context in enumerate((100_000, 101_000, 900_000)):
        append(file, claude_line(number, context))
        await claude.send("post-read", transcript_path=str(file))

    assert [(turn.context, turn.tokens) for turn in await claude.events("turn")] == [(0.1, 100), (0.9, 200)]


@pytest.mark.parametrize("where", ["settings", "repository"])
async def test_a_cap_is_checked_before_the_turn_ends(guarded, shop, tmp_path, where):
    runtime = guarded(rules={"max_tokens": 100} if where == "settings" else {})
    repository_rules.start(runtime)
    if where == "repository":
        (shop / ".loopwarden.toml").write_text("[rules]\nmax_tokens = 100\n")
    hooks, file = Hooks(runtime, "claude-code", shop), tmp_path / "transcript.jsonl"
    append(file, claude_line(1, 1000))
    await hooks.send("post-read", transcript_path=str(file))

    standing = (await runtime.reader.loop(hooks.loop)).standing
    assert (standing.verdict, standing.rule) == ("escalate", "budget")


async def test_codexs_exit_code_comes_from_its_transcript(guarded, shop, tmp_path):
    hooks, file = Hooks(guarded(), "codex", shop), tmp_path / "rollout.jsonl"
    append(file, sample("codex", "transcript-line-exit-code"))
    await hooks.send(sample("codex", "post-shell-failing-silent", shop) | {"transcript_path": str(file)})

    assert [each.exit_code for each in await hooks.events("command")] == [3]


async def test_a_responses_tokens_are_priced_once_by_their_kind(guarded, shop, tmp_path):
    runtime = guarded(prices={"big-*": {"input": 1e4, "output": 1e5, "cached": 1e3}})
    hooks, file = Hooks(runtime, "claude-code", shop), tmp_path / "transcript.jsonl"
    line = claude_line(1, 1100)
    line["message"]["model"] = "big-2"
    append(file, line, line)
    await hooks.send("post-read", transcript_path=str(file))
    await hooks.send("session-end", transcript_path=str(file))

    spent = (await runtime.reader.loop(hooks.loop)).spending.total
    assert (spent.tokens, spent.cost) == (100, 0.9 + 1 + 1)


async def test_usage_in_a_payload_that_comes_twice_counts_once(guarded, shop):
    hooks = Hooks(guarded(), "opencode", shop)
    payload = hooks.payload("pre-read", usage={"tokens": 700, "cost": 0.5})
    for each in (payload, payload, "stop"):
        await hooks.send(each)

    assert [(turn.tokens, turn.cost) for turn in await hooks.events("turn")] == [(700, 0.5)]
