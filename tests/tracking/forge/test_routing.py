import json
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.providers import gitea
from loopwarden.forges.translation import Lookup, SourceContext
from loopwarden.model.events import Check, Commit, Log
from loopwarden.model.jobs import FetchDiff, FetchLog
from tests.support.forge_story import DISK_FULL, REPOSITORY, Story, failing, sha

LIFE = Path(__file__).parents[2] / "forges/samples/pull-request-life.jsonl"
MINUTE = timedelta(minutes=1)
RARE = {
    **dict.fromkeys(("comment", "close", "reopen", "reset", "resume", "extend", "known", "intent", "claim")),
    "review": ["approved", "changes_requested"],
    "attempt": ["fail"],
}


def test_a_result_that_names_only_a_commit_waits_for_its_pull_request(story):
    assert story.check("fail", failing("total"), at="@*", sha=sha(1)).status == "counted"
    story.push()
    assert story.check("pass", name="lint", at="@*").loop == f"{REPOSITORY}#7"
    assert (story.loop().iterations, len(story.said("failure"))) == (1, 1)
    assert not story.documents[f"loop:{REPOSITORY}@*"]


def test_a_branch_hands_its_results_to_its_pull_request(story):
    story.push(at="@fix")
    story.check("fail", failing("total"), at="@*")
    story.send("commit", sha=sha(1), branch="fix", base="main", agent=True)
    story.push(at="@fix")
    story.check("fail", failing("total"), at="@fix")
    assert story.stands == "stop same-failure"
    assert story.loop("@fix").failure is None


def test_a_forks_main_is_not_the_repositorys(story):
    story.push(branch="ada:main")
    assert story.check("pending", at="@main").loop.endswith("#7")
    assert story.push(at="@main").loop.endswith("@main")


def test_a_former_head_returns_only_by_a_force_push(story):
    story.push()
    story.push()
    assert story.push(sha=sha(1)).status == "stale"
    story.push(sha=sha(1), previous=sha(2))
    assert story.loop().head == sha(1)


@pytest.mark.parametrize(
    ("limits", "details", "verdict"),
    [
        ({}, {}, "ok"),
        ({}, {"author": "helper[bot]"}, "stop"),
        ({}, {"branch": "ada:codex/fix"}, "stop"),
        ({}, {"branch": "codex/fix", "agent": False}, "ok"),
        ({"agent_authors": ["ADA"]}, {}, "stop"),
        ({"agent_labels": ["ai-*"]}, {"labels": ["ai-made"]}, "stop"),
    ],
)
def test_only_an_agents_pull_request_is_strict(limits, details, verdict):
    story = Story(**limits)
    assert [story.red("total", **{"agent": None, **details}).verdict for _ in range(2)] == ["ok", verdict]


def test_a_hooked_agent_makes_its_branchs_pull_request_strict(story):
    story.send("turn", at="@fix", source="hook:claude")
    assert not story.documents[f"loop:{REPOSITORY}@fix"]
    story.red("total", agent=None)
    assert story.red("total", agent=None).verdict == "stop"


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("repositories", ["acme/other"]),
        ("ignore_repositories", ["*/shop"]),
        ("authors", ["grace"]),
        ("ignore_authors", ["ada"]),
        ("labels", ["watch"]),
        ("ignore_labels", ["wip"]),
        ("branches", ["release/*"]),
        ("ignore_branches", ["fix"]),
        ("drafts", False),
    ],
)
def test_what_is_filtered_out_is_ignored_with_its_results(setting, value):
    story = Story(**{setting: value})
    for outcome in (story.push(labels=["wip"], draft=True), story.check("fail", failing("total"), at="@*")):
        assert outcome.status == "ignored"
        assert f"rules.forge.{setting}" in outcome.reason
    assert not story.notices


def test_a_draft_is_watched_once_it_is_ready():
    story = Story(drafts=False)
    story.push(draft=True)
    assert story.red("total", sha=sha(2)).notice


def recorded_life():
    events = []
    for line in map(json.loads, LIFE.read_text().splitlines()):
        headers = {name.lower(): value for name, value in line["headers"].items()}
        found = gitea.translate(Delivery(headers, line["body"].encode()), SourceContext())
        events += [each for each in found if not isinstance(each, Lookup)]
    return events


def play(events):
    """With a forge that answers at once, and whose job always fails in one way."""
    story, answered = Story(agent_branches=["*"]), 0
    for event in events:
        story.take(replace(event, source="webhook:tea") if hasattr(event, "source") else event)
        for task in story.tasks[answered:]:
            if isinstance(task, FetchLog):
                story.take(Log(loop=task.loop, sha=task.sha, name=task.name, output=failing("total")))
            elif isinstance(task, FetchDiff):
                story.take(Commit(loop=task.loop, sha=task.sha, diff=""))
        answered = len(story.tasks)
    (pull,) = [body for name, body in story.documents.items() if name.endswith("#1")]
    loop = json.loads(pull)
    return loop["iterations"], loop["standing"]["verdict"], [notice.kind for notice in story.notices]


def test_a_recorded_pull_request_is_done_after_two_red_heads():
    kinds = ["failure", "failure", "stop", "feedback", "escalate", "resolved", "done"]
    assert play(recorded_life()) == (2, "done", kinds)


@pytest.mark.parametrize("seed", range(15))
def test_doubling_and_shuffling_a_recording_changes_nothing(seed):
    random, events = Random(seed), recorded_life()[:-1]
    for head in sorted({event.sha for event in events if isinstance(event, Check)}):
        places = [n for n, event in enumerate(events) if isinstance(event, Check) and event.sha == head]
        for place, event in zip(places, random.sample([events[n] for n in places], len(places)), strict=True):
            events[place] = event
    for _ in range(20):
        place = random.randrange(len(events))
        events.insert(random.randint(place + 1, len(events)), replace(events[place], id=""))
    assert play(events)[:2] == (2, "done")


@pytest.mark.parametrize("seed", range(40))
def test_the_order_of_a_heads_results_does_not_matter(seed):
    random = Random(seed)
    outputs = [failing("a"), failing("a"), failing("b"), failing("a", "b"), "", DISK_FULL]
    heads = []
    for _ in range(random.randint(2, 4)):
        heads.append([])
        for name in random.sample("xyz", random.randint(1, 2)):
            output = random.choice(outputs)
            for run in range(random.randint(1, 2)):
                result = random.choice(["fail", "fail", "fail", "pass", "cancelled"])
                heads[-1] += [("pending", "", name, run), (result, output * (result == "fail"), name, run)]

    def ending(order):
        story = Story()
        for results in heads:
            story.push()
            for result, output, name, run in order(results):
                story.check(result, output, name, run=run)
            story.wait(10)
        return story.loop().iterations, story.stands

    assert ending(lambda results: random.sample(results * 2, len(results) * 2)) == ending(list)


@pytest.mark.parametrize("seed", range(8))
def test_no_events_crash_the_rules_and_a_redelivery_changes_nothing(seed):
    random, story = Random(seed), Story("webhook:hub", reruns=1)
    pick = random.choice
    for number in range(250):
        fields = {
            "at": pick(["#1", "#1", "#2", "@main", "@fix", "@*"]),
            "id": str(number),
            "sha": sha(number // 20 + pick([0, 0, 0, 1, -1])),
            "name": pick("xy"),
            "output": pick(["", failing("a"), failing("a", "b"), DISK_FULL, "?"]),
            "run": pick([None, 1, 2, "b-x"]),
            "summary": random.random() < 0.1,
            "branch": pick([None, "fix", "main"]),
            "base": pick([None, "main", "fix"]),
            "agent": pick([None, True, True]),
            "reason": str(number),
            "max": 9,
            "command": "git push",
        }
        kind = pick(["check"] * 12 + ["commit", "log", "tick"] * 3 + list(RARE))
        fields["result"] = pick(RARE.get(kind) or ["pass", "fail", "fail", "pending", "cancelled"])
        story.time += pick([0, 0, 1, 30]) * MINUTE
        story.send(kind, **fields)
        before = story.state()
        assert story.send(kind, **fields).status == "duplicate"
        assert story.state() == before


def test_state_stays_small_however_much_is_reported():
    story, long = Story("webhook:hub"), "𝕏\x01" * 200
    story.push()
    story.send("known", failures=[f"{n}{'k' * 100}" for n in range(75)])
    for head in range(2):
        story.push(branch=long, author=long, url="u" * 499)
        for job in range(130):
            tests = [{"id": f"{job}{n}{long}", "message": long} for n in range(40 if job < 8 else 1)]
            for run in range(4 if head else 1):
                story.check(
                    "fail",
                    name=f"{job}{long}",
                    failures=tests,
                    run=2**61 + run,
                    suite=2**61 + job,
                    workflow=long,
                    url="u" * 150,
                    score=0.1,
                )
        story.wait(10)
    assert len(story.documents[f"loop:{REPOSITORY}#7"]) < 64_000
    for number in range(100, 420):
        story.push(at=f"#{number}", branch=f"branch-{number}")
        story.check("pending", at="@*", sha=sha(-number))
    assert len(story.documents[f"repository:{REPOSITORY}"]) < 64_000
