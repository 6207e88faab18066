"""What is particular to each client's transcripts."""

import json
from datetime import timedelta

import pytest

from tests.support.transcripts import (
    CLAIM,
    FOLDER,
    GREEN,
    RED,
    START,
    Claude,
    Codex,
    Gemini,
    Opencode,
    keep,
    patch,
)

PYTEST = {"command": "pytest"}
STARTED = "Wall time: 1 seconds\nProcess running with session ID 7\nOutput:\n"


def types(found):
    return [event["type"] for event in found]


def runs(found):
    commands = (event for event in found if event["type"] == "command")
    return [
        (
            each["command"],
            "started" if each.get("background") else each.get("exit_code"),
            each.get("output", ""),
        )
        for each in commands
    ]


def notification(task, summary):
    told = f"<task-id>{task}</task-id><status>completed</status><summary>{summary}</summary>"
    return f"<task-notification>{told}</task-notification>"


@pytest.mark.parametrize(
    "session",
    [
        Claude().call("Bash", PYTEST, "The user doesn't want to proceed with this tool use.", failed=True),
        Claude().call(
            "Bash", PYTEST, "<tool_use_error>Sibling tool call errored</tool_use_error>", failed=True
        ),
        Claude().call("Bash", PYTEST, "Permission to use Bash has been denied.", failed=True),
        Claude().call("Bash", PYTEST, "..", {"stdout": "..", "interrupted": True}),
        Codex().call("exec_command", {"cmd": "pytest"}, "Wall time: 5.0 seconds\naborted by user"),
        Codex().call("apply_patch", patch("a", "b"), "patch rejected by user"),
        Codex().call("exec", "await tools.exec_command({cmd: 'pytest'})", "aborted by user after 5.0s"),
        Gemini().call("run_shell_command", PYTEST, "[Operation Cancelled]", "cancelled"),
        Opencode().call(
            "bash", PYTEST, output="<shell_metadata>\nUser aborted the command\n</shell_metadata>"
        ),
        Opencode().call(
            "bash", PYTEST, status="error", error="The user rejected permission to use this tool"
        ),
    ],
)
def test_a_call_that_was_cancelled_is_no_call(events, audit, session):
    assert events(session, leave_out=()) == []
    assert audit("session")[0]["calls"] == 0


@pytest.mark.parametrize("kind", [Claude, Codex, Opencode])
def test_a_scripts_prompt_is_not_attended(events, kind):
    assert [event.get("attended") for event in events(kind(scripted=True).prompt("Go."))] == [None]


@pytest.mark.parametrize("kind", [Claude, Codex, Opencode])
def test_a_subagents_calls_join_its_parents_in_order_of_time(events, audit, kind):
    parent = kind().prompt("Mend it.").rounds(1)
    child = (
        kind(parent.now, parent=parent.session)
        .prompt("Mend it for me.")
        .edit("DISCOUNT = 1", "DISCOUNT = 20")
    )
    parent.now = child.run("pytest", GREEN).say(CLAIM).now

    found = events(parent.say(CLAIM), child)

    assert types(found) == ["prompt", "edit", "command", "edit", "command", "claim"]
    assert found[2]["actor"] != found[3]["actor"]
    assert [(each["alarms"], each["tokens"], each["subagent_tokens"]) for each in audit("session")] == [
        (0, 600, 300)
    ]


@pytest.mark.parametrize("kind", [Claude, Codex, Gemini])
def test_records_that_a_resumed_session_repeats_count_once(audit, home, kind):
    session = kind().false_claim()
    session.records *= 2
    keep(session.prompt("Go on.").run("ls"), home)

    assert [(each["calls"], each["tokens"], each["alarms"]) for each in audit("session")] == [(3, 400, 1)]


class TestClaudeCode:
    def test_only_what_a_person_typed_is_a_prompt(self, events):
        session = Claude().prompt("<command-name>/clear</command-name>").prompt("A skill's text", isMeta=True)
        session.prompt("The story so far", isCompactSummary=True).prompt("[Request interrupted by user]")
        session.prompt(notification("a1", "Agent completed")).prompt("Typed.")
        session.add("attachment", attachment={"type": "queued_command", "prompt": "Typed meanwhile."})

        assert [event["text"] for event in events(session)] == ["Typed.", "Typed meanwhile."]

    def test_only_the_words_that_end_a_turn_are_a_claim(self, events):
        session = Claude().say("Tests pass, so I go on.").run("ls").say("Cut short")
        session.prompt("[Request interrupted by user]").say("API Error: 529", model="<synthetic>").prompt(
            "Again."
        )
        session.say("One.", response="m").say("Two.", response="m").prompt("Thanks.").say("The end.")

        assert [each["text"] for each in events(session) if each["type"] == "claim"] == [
            "One.\nTwo.",
            "The end.",
        ]

    def test_calls_of_one_response_share_a_turn_and_its_tokens(self, events, audit):
        found = events(Claude().run("ls a", response="m").run("ls b", response="m").run("ls c", response="n"))

        assert [event["turn"] for event in found] == ["m", "m", "n"]
        assert audit("session")[0]["tokens"] == 200

    def test_a_command_has_its_folder_and_a_scratch_file_is_no_edit(self, events):
        session = Claude().prompt("Go.")
        session.folder += "/web"
        session.run("npm test").edit("a", "b", "app.js")
        session.call("Write", {"file_path": "/home/dev/.claude/plans/plan.md", "content": "A plan"})

        _, command, edit, plan = events(session)
        assert (command["folder"], edit["path"], plan["type"]) == ("web", "web/app.js", "tool")

    def test_an_edit_has_a_digest_where_the_file_can_be_worked_out(self, events):
        session = Claude().edit("0", "1", details={"originalFile": "a = 0\n"})
        session.call("Write", {"file_path": f"{FOLDER}/cart.py", "content": "a = 1\n"}).edit("1", "2")

        edited, written, unknown = (event.get("digest") for event in events(session))
        assert (edited, unknown) == (written, None)
        assert edited

    def test_a_background_run_is_awaited_and_its_result_is_the_commands(self, events):
        session = Claude().call("Bash", PYTEST, "Command running in background with ID: b1. Output is being")
        session.say("I wait for the tests.").prompt(notification("b1", "completed (exit code 1)"))
        task = {"task_id": "b1", "status": "completed", "output": RED, "exitCode": 1}
        found = events(
            session.call("TaskOutput", {"task_id": "b1"}, details={"task": task}).say("They fail.")
        )

        assert runs(found) == [("pytest", "started", ""), ("pytest", 1, ""), ("pytest", 1, RED)]
        assert [each["text"] for each in found if each["type"] == "claim"] == ["They fail."]

    @pytest.mark.parametrize("key", ["agentId", "taskId"])
    def test_a_turn_that_ends_while_a_subagent_works_is_no_finish(self, events, key):
        session = Claude().call("Agent", {}, details={"status": "async_launched", key: "a1"}).say("I wait.")
        session.prompt(notification("a1", "Agent completed")).say("Done.")

        assert [each["text"] for each in events(session) if each["type"] == "claim"] == ["Done."]

    def test_a_subagent_recorded_twice_counts_once(self, audit, tmp_path):
        parent = Claude(session="main").prompt("Look.")
        child = Claude(parent.now, session="a1", parent="main").run("ls").run("pwd")
        for record in child.records[:2]:
            parent.add("progress", data={"type": "agent_progress", "agentId": "a1", "message": record})
        file = parent.save(tmp_path / "main.jsonl")
        assert [each["calls"] for each in audit("session", file)] == [1]

        own = child.save(tmp_path / "main" / "subagents" / "agent-a1.jsonl")
        assert [(each["calls"], each["tokens"]) for each in audit("session", file)] == [(2, 200)]
        assert [each["calls"] for each in audit("session", file, own)] == [1, 2]

    def test_history_copied_into_a_new_file_is_reported_once(self, audit, home):
        first = Claude().false_claim()
        resumed = Claude(START + timedelta(hours=1))
        resumed.records = [record | {"sessionId": resumed.session} for record in first.records]
        keep(first, home)
        keep(resumed.prompt("Go on.").run("ls"), home)

        assert sum(each["calls"] for each in audit("session")) == 3
        assert len(audit("alarm")) == 1

    def test_a_plan_that_the_person_rejects_is_a_rejected_turn(self, events):
        session = Claude().call(
            "ExitPlanMode", {"plan": "Rewrite it."}, "The user doesn't want to proceed", failed=True
        )

        turn, _ = events(session.prompt("No."), leave_out=())
        assert (turn["rejected"], turn["plan"]) == (True, "Rewrite it.")


class TestCodex:
    def test_a_polled_command_has_one_result_with_all_of_its_output(self, events):
        session = Codex().call(
            "exec_command", {"cmd": "pytest", "workdir": f"{FOLDER}/api"}, STARTED + "one\n"
        )
        session.call("write_stdin", {"session_id": 7}, STARTED + "two\n")
        found = events(
            session.call("write_stdin", {"session_id": 7}, "Process exited with code 1\nOutput:\n" + RED)
        )

        assert runs(found) == [("pytest", "started", ""), ("pytest", 1, "one\ntwo\n" + RED)]
        assert [event["folder"] for event in found] == ["api", "api"]

    def test_a_command_that_the_agent_interrupts_has_no_result(self, events):
        session = Codex().call("exec_command", {"cmd": "pytest"}, STARTED)
        session.call(
            "write_stdin", {"session_id": 7, "chars": "\x03"}, "Process exited with code 130\nOutput:\n^C"
        )

        assert runs(events(session)) == [("pytest", "started", "")]

    def test_calls_made_before_any_result_share_a_turn(self, events):
        session = Codex()
        for identity in [session.ask("shell_command", {"command": f"ls {name}"}) for name in "ab"]:
            session.answer(identity, "Exit code: 0\nWall time: 0 seconds\nOutput:\n")

        first, second, third = (event["turn"] for event in events(session.run("ls c")))
        assert first == second != third

    def test_a_patch_that_fails_is_one_miss_of_the_file_that_did_not_match(self, events):
        both = patch("a", "b", "one.py") + patch("c", "d", "two.py")
        said = f"apply_patch verification failed: Failed to find expected lines in {FOLDER}/two.py:\nc"

        assert [(each["path"], each["ok"]) for each in events(Codex().call("apply_patch", both, said))] == [
            ("two.py", False)
        ]

    def test_the_first_versions_had_no_envelope_and_no_mark_at_the_end_of_a_turn(self, audit, events, home):
        def result(output, code):
            return json.dumps({"output": output, "metadata": {"exit_code": code}})

        session = Codex()
        for text in (f"<environment_context>\n<cwd>{FOLDER}</cwd>", "Mend it."):
            session.add("response_item", type="message", role="user", content=[{"text": text}])
        session.call(
            "shell", {"command": ["apply_patch", patch("a", "b", f"{FOLDER}/cart.py")]}, result("Done!", 0)
        )
        session.call("shell", {"command": ["bash", "-lc", "pytest"]}, result(RED, 1))
        session.add("response_item", type="message", role="assistant", content=[{"text": CLAIM}])
        heading = {"id": "old", "timestamp": START.isoformat(), "instructions": None}
        session.records = [heading, *(record["payload"] for record in session.records[1:])]

        found = events(session)
        assert types(found) == ["prompt", "edit", "command", "claim"]
        assert (found[0]["attended"], found[1]["path"], runs(found)) == (
            True,
            "cart.py",
            [("pytest", 1, RED)],
        )

    def test_a_fork_does_not_repeat_the_history_that_it_copied(self, events):
        fork = Codex(session="019d0000-0005-7000-8000-000000000000")
        fork.records[0]["payload"]["forked_from_id"] = "019d0000-0001-7000-8000-000000000000"
        fork.prompt("Copied.", turn="019d0000-0002-7000-8000-000000000000").rounds(1).say(CLAIM)
        fork.prompt("Its own.", turn="019d0000-0006-7000-8000-000000000000")
        fork.prompt("Of no known age.", turn="3")

        assert [event["text"] for event in events(fork)] == ["Its own.", "Of no known age."]

    def test_a_scripts_calls_are_taken_from_the_clients_items(self, events):
        changes = {f"{FOLDER}/cart.py": {"type": "update", "unified_diff": "@@ -1 +1 @@\n-a\n+b\n"}}
        ran = {"command": ["/bin/bash", "-lc", "pytest"], "cwd": f"file://{FOLDER}/my%20api", "exit_code": 1}
        items = [
            {"type": "FileChange", "changes": changes, "status": "completed"},
            {"type": "CommandExecution", "aggregated_output": RED, **ran},
        ]
        edit, command = events(Codex().script("for (const step of steps) await step()", items=items))

        assert (edit["path"], edit["old"], edit["new"]) == ("cart.py", "a\n", "b\n")
        assert (runs([command]), command["folder"], command["turn"]) == (
            [("pytest", 1, RED)],
            "my api",
            edit["turn"],
        )

    def test_with_no_items_they_are_taken_from_the_script(self, events):
        source = f"""// Don't forget cmd: "rm -rf build"
            const patch = {json.dumps(patch("a", "é😀"))};
            text(await tools.apply_patch(patch));
            for (const each of await Promise.all([
              tools.exec_command({{cmd: 'grep \\'a\\' cart.py'}}),
              tools.exec_command({{"cmd": `pytest`, workdir: "api"}})
            ])) text(each);"""
        results = [json.dumps({"exit_code": code, "output": said}) for code, said in ((0, "a"), (1, RED))]
        found = events(Codex().script(source, "{}", *results))

        assert (found[0]["new"], found[2]["folder"]) == ("é😀\n", "api")
        assert runs(found) == [("grep 'a' cart.py", 0, "a"), ("pytest", 1, RED)]

    def test_results_are_found_in_any_shape_that_a_script_prints_even_when_cut(self, events):
        results = [
            {"chunk_id": "c", "exit_code": 0, "output": "a"},
            {"chunk_id": "d", "exit_code": 1, "output": RED},
        ]
        printed = json.dumps([{"value": each} for each in results]).replace("assert", "\n...cut...\n")
        found = events(Codex().script("text(await all([{cmd: 'ls'}, {cmd: 'pytest'}]))", printed))

        assert runs(found) == [("ls", 0, "a"), ("pytest", 1, RED.replace("assert", "\n...cut...\n"))]

    def test_a_script_that_prints_only_the_output_gives_no_exit_code(self, events):
        session = Codex().script(
            "text((await tools.exec_command({cmd: 'pytest'})).output)", state="running with cell ID 3"
        )
        session.call("wait", {"cell_id": "3"}, f"Script completed\nWall time 9 seconds\nOutput:\n{RED}")

        assert runs(events(session)) == [("pytest", None, RED)]


def test_gemini_words_before_a_call_are_no_claim_and_a_rewind_undoes_no_call(events):
    session = Gemini().prompt("Go.").call("read_file", {"file_path": "cart.py"}, "a = 1", words=CLAIM)
    session.records.append({"$rewindTo": session.records[2]["id"]})

    assert types(events(session.prompt("Go again."))) == ["prompt", "tool", "prompt"]


def test_a_gemini_subagent_is_known_by_its_folder(audit, home):
    parent = Gemini().prompt("Go.")
    chats = keep(parent, home).parent
    (chats.parent / ".project_root").write_text("/srv/shop\n")
    Gemini(parent.now).prompt("Look.").run("ls").save(chats / parent.session / "child.jsonl")

    assert [(each["folder"], each["subagent_tokens"]) for each in audit("session")] == [("/srv/shop", 100)]


def test_an_opencode_summary_is_no_claim_and_a_failed_edit_is_a_miss(events):
    given = {"filePath": f"{FOLDER}/cart.py", "oldString": "a", "newString": "b"}
    session = Opencode().say(CLAIM, summary=True).call("edit", given, status="error", error="Could not find")

    assert [(event["type"], event["ok"]) for event in events(session)] == [("edit", False)]
