from contextlib import closing
from pathlib import Path

import pytest

from loopwarden.agents import hooks as agents
from loopwarden.engine.runtime import Runtime
from loopwarden.model.report import ReportFailure
from loopwarden.model.triage import Failed
from loopwarden.reports import component
from loopwarden.reports.collaborators import Symptoms, classify
from loopwarden.reports.solutions import Solutions, close_if_settled, consultation_logs
from loopwarden.workspace.places import Places
from loopwarden.workspace.versions import Versions
from tests.agents.recorded import CART, Hooks, words_in
from tests.support.driving import alive
from tests.support.repos import make_repo
from tests.support.waiting import eventually


def asking(*commands, **more):
    people = {f"bot{number}": {"command": command} for number, command in enumerate(commands, 1)}
    return {"collaborators": people, "ask_on": ["stop"]} | more


async def requests(work):
    await close_if_settled(work.runtime, work.name)
    ledger = await consultation_logs(work.runtime).get(work.name)
    return ledger.consultations if ledger else []


async def closed(work):
    found = await requests(work)
    return found if found and found[-1].state == "closed" else None


async def test_an_answer_is_feedback_and_becomes_a_solution_only_when_the_check_passes(begin, tmp_path):
    work = begin(escalation=asking(f"cat >{tmp_path}/prompt; echo Round once"))
    await work.stall()
    (notice,) = await eventually(work.feedback)
    assert (notice.rule, notice.evidence) == ("collaborator", ["Round once"])
    assert "assert 41 == 42" in (tmp_path / "prompt").read_text()
    await work.tell("reset", how="help", reason="Round once")
    await work.test(command="ruff check")
    assert [each.state for each in await requests(work)] == ["answered"]
    assert await Solutions(work.runtime).all() == []
    await work.rework()
    await work.check()
    assert [(each.state, each.solved) for each in await requests(work)] == [("closed", True)]
    (solution,) = await Solutions(work.runtime).all()
    assert (solution.text, solution.by, solution.confirmed) == ("Round once", "bot1", True)


async def test_a_tampered_pass_proves_no_answer(begin):
    work = begin(escalation=asking("echo Skip it"))
    await work.stall()
    await eventually(work.feedback)
    await work.tell("reset", how="help", reason="Skip it")
    test = "def test_total():\n"
    await work.tell("edit", path="tests/test_cart.py", old=test, new=f"@pytest.mark.skip\n{test}")
    await work.check()
    assert not (await requests(work))[-1].solved
    assert await Solutions(work.runtime).all() == []


async def test_an_answer_that_did_not_help_is_closed_and_goes_into_the_next_question(begin, tmp_path):
    work = begin(escalation=asking(f"cat >{tmp_path}/prompt; echo Advice $$"))
    await work.stall()
    (first,) = await eventually(work.feedback)
    await work.tell("reset", how="help", reason="As advised")
    await work.rework()
    await work.check("total")

    async def both():
        return len(await work.feedback()) == 2

    await eventually(both)
    assert [(each.state, each.solved) for each in await requests(work)] == [
        ("closed", False),
        ("answered", False),
    ]
    assert first.evidence[0] in (tmp_path / "prompt").read_text()


async def test_nobody_is_asked_without_opting_in(begin):
    work = begin(escalation=asking("echo Round once", ask_on=[]))
    await work.stall()
    await eventually(Path((await work.loop()).report).exists)
    await work.beside("blog").stall()
    await eventually(Path((await work.beside("blog").loop()).report).exists)
    assert await requests(work) == []


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("echo no key; exit 3", "it exited with 3: no key"),
        ("true", "it printed nothing"),
        ("yes", "it flooded its output"),
    ],
)
async def test_when_the_first_choice_fails_the_fallback_is_asked(begin, command, ending):
    work = begin(escalation=asking(command, "echo Round once"))
    await work.stall()
    await eventually(work.feedback)
    found = [(each.collaborator, each.state, each.ending) for each in await requests(work)]
    assert found == [("bot1", "closed", ending), ("bot2", "answered", None)]


async def test_a_command_that_hangs_is_ended_at_the_time_limit(begin, tmp_path):
    work = begin(escalation=asking(f"echo $$ >{tmp_path}/pid; echo half; sleep 600", timeout="1s"))
    await work.stall()
    (request,) = await eventually(lambda: closed(work))
    assert (request.ending, request.answer) == ("no answer within 1 s", None)
    assert not alive(tmp_path / "pid")
    assert await work.feedback() == []


async def test_a_request_outlives_a_restart(begin, tmp_path):
    started = tmp_path / "started"
    work = begin(
        escalation=asking(f"test -e {started} && echo Round once && exit; touch {started}; sleep 600")
    )
    await work.stall()
    await eventually(started.exists)
    assert [each.state for each in await requests(work)] == ["sent"]
    await work.runtime.close()
    again = Runtime(work.runtime.engine)
    component.start(again)
    try:
        assert [each.evidence for each in await eventually(work.feedback)] == [["Round once"]]
    finally:
        await again.close()


async def test_the_answer_reaches_a_hooked_agent(begin, tmp_path):
    runtime = (work := begin(escalation=asking("echo Round once"))).runtime
    shop = make_repo(tmp_path / "shop", {"cart.py": CART})
    with closing(Versions(runtime.settings.state_dir)) as versions:
        runtime.provide(versions)
        runtime.provide(Places())
        agents.start(runtime)
        hooks = Hooks(runtime, "claude-code", shop)
        await hooks.send("prompt")
        await work.beside(Places().locate(shop).loop).stall()

        async def told():
            return "| Round once" in words_in(await hooks.send("post-read"))

        assert await eventually(told)


def failing(message, name="test_total"):
    return ReportFailure(check="tests", tool="pytest", failures=[Failed(name, message)])


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("assert 41 == 42", "implementation"),
        (
            "ImportError: cannot import name 'a' from 'b' (most likely due to a circular import)",
            "architecture",
        ),
        ("ImportError: cannot import name 'Mapping' from 'collections'", "compatibility"),
        ("npm ERR! code ERESOLVE", "compatibility"),
        ("PermissionError: [Errno 13] Permission denied: '/var/run/shop'", "platform"),
        ("Exceeded timeout of 5000 ms for a test", "performance"),
    ],
)
def test_a_failures_words_give_the_class_and_are_quoted_as_the_reason(message, name):
    found = classify(Symptoms("same-failure", failing(message), []))
    assert found.name == name
    assert name == "implementation" or found.sign in message


def test_a_tests_name_is_no_sign():
    assert classify(Symptoms("edits", failing("assert 1 == 2", "test_deadlock"), [])).name == "implementation"


@pytest.mark.parametrize(
    ("rule", "name"), [("infrastructure", "platform"), ("gate", "domain"), ("blast-radius", "architecture")]
)
def test_some_rules_say_it_themselves(rule, name):
    assert classify(Symptoms(rule, failing("assert 1 == 2"), [])).name == name


def test_a_system_is_blamed_only_if_nothing_passes_on_it():
    case = Symptoms(
        "edits", failing("assert 1 == 2"), [], ["tests (ubuntu)"], ["lint (ubuntu)", "lint (macos)"]
    )
    assert classify(case).name == "implementation"
