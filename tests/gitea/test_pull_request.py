"""Whole stories against a real Gitea."""

import json

import pytest

from tests.gitea.server import Repository
from tests.support.relay import running_relay
from tests.support.repos import commit, git
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.gitea, pytest.mark.timeout(400)]

FAILURE = """\
=================================== FAILURES ===================================
__________________________________ test_total __________________________________

    def test_total():
>       assert total([20, 22]) == 42
E       assert 41 == 42

tests/test_price.py:5: AssertionError
=========================== short test summary info ============================
FAILED tests/test_price.py::test_total - assert 41 == 42
========================= 1 failed, 2 passed in 0.03s ==========================
"""
TEST = "from price import total\n\n\ndef test_total():\n    assert total([20, 22]) == 42\n"


class Story:
    """`fix-agent` works on pull request 1 in a clone."""

    def __init__(self, gitea, name, folder):
        self.repository = Repository(gitea, name)
        self.name = f"{gitea.host}/{self.repository.path}#1"
        self.url = f"{gitea.url}/{self.repository.path}/pulls/1"
        self.clone = folder / "clone"
        self.daemon = None
        git(folder, "clone", "-q", self.repository.remote("fix-agent"), self.clone)
        git(self.clone, "switch", "-q", "-c", "add-total")

    def settings(self, user, source):
        gitea = self.repository.gitea
        return f"""
            rules.forge.agent_authors = ["fix-agent"]
            sinks.back = {{ kind = "forge", label = "loop-stopped" }}
            [webhooks.home]
            provider = "gitea"
            api_url = "{gitea.url}"
            token = "{gitea.tokens[user]}"
            {source}
        """

    def push(self, files):
        self.head = commit(self.clone, files)
        git(self.clone, "push", "-q", "origin", "add-total")

    def open(self):
        self.push({"price.py": "def total(prices):\n    return sum(prices) - 1\n", "test_price.py": TEST})
        self.repository.api(
            "POST", "/pulls", {"head": "add-total", "base": "main", "title": "Add total"}, "fix-agent"
        )

    def say(self, user, body):
        self.repository.api("POST", "/issues/1/comments", {"body": body}, user)

    def loop(self):
        return self.daemon.loops().get(self.name, {})

    def becomes(self, **expected):
        wait_for(lambda: expected.items() <= self.loop().items())

    def outcome(self, **expected):
        return wait_for(lambda: [each for each in self.daemon.outcomes() if expected.items() <= each.items()])

    def comments(self):
        return [
            each
            for each in self.repository.api("GET", "/issues/1/comments")
            if "<!-- loopwarden -->" in each["body"]
        ]

    def comment_says(self, text):
        (comment,) = wait_for(lambda: [each for each in self.comments() if text in each["body"]])
        return comment

    def status(self):
        statuses = self.repository.api("GET", f"/commits/{self.head}/status")["statuses"] or []
        return next((each["status"] for each in statuses if each["context"] == "loopwarden"), None)

    def labels(self):
        return [each["name"] for each in self.repository.api("GET", "/issues/1/labels")]

    def hook(self, event="PostToolUse", command="ls"):
        payload = {
            "session_id": "one",
            "cwd": str(self.clone),
            "hook_event_name": event,
            "tool_name": "Bash",
            "tool_input": {"command": command},
            "tool_response": {"stdout": "price.py", "stderr": ""},
        }
        return self.daemon.run("hook", "claude-code", input=json.dumps(payload), cwd=self.clone).stdout

    def agent_hears(self, text):
        wait_for(lambda: text in self.hook())


def test_a_pull_request_is_triaged_stopped_fixed_and_merged(gitea, serve, redis_url, tmp_path):
    story = Story(gitea, "widgets", tmp_path)
    settings = f'redis.url = "{redis_url}"\n' + story.settings("warden", 'secret = "hush"')
    story.daemon = serve(settings)
    with running_relay(tmp_path / "relay", settings) as port:
        story.repository.hook(f"http://127.0.0.1:{port}/webhooks/home", "hush")
        story.hook("SessionStart")

        story.open()
        story.repository.run_jobs(FAILURE)
        comment = story.comment_says("assert 41 == 42")
        assert f"failed on {story.head[:7]}: a new failure" in comment["body"]
        assert f"/{story.repository.path}/actions/runs/1/jobs/1" in comment["body"]
        story.agent_hears("test_total")

        story.push({"price.py": "def total(prices):\n    return sum(list(prices)) - 1\n"})
        story.repository.run_jobs(FAILURE)
        story.becomes(verdict="stop", rule="same-failure", iterations=2)
        story.comment_says("Stopped")
        assert (story.status(), story.labels()) == ("failure", ["loop-stopped"])
        story.agent_hears("STOP")
        assert '"deny"' in story.hook("PreToolUse", "git push")

        inline = [{"path": "price.py", "body": "Why take one off?", "new_position": 2}]
        story.repository.api("POST", "/pulls/1/reviews", {"event": "COMMENT", "body": "", "comments": inline})
        story.agent_hears("price.py: Why take one off?")

        for user in ("outsider", "fix-agent"):
            story.say(user, "/loopwarden resume let it go on")
            wait_for(
                lambda user=user: [
                    each for each in story.outcome(status="rejected") if user in each["reason"]
                ]
            )
        assert "no write access" in story.outcome(status="rejected")[0]["reason"]
        story.say("colleague", "/loopwarden extend 9 it is a large change")
        story.outcome(type="extend", status="counted")
        assert story.loop()["verdict"] == "stop"

        story.push({"price.py": "def total(prices):\n    return sum(prices)\n"})
        story.becomes(verdict="escalate", head=story.head)
        story.repository.run_jobs()
        story.becomes(verdict="ok")
        story.comment_says("The checks pass")
        assert (story.status(), story.labels()) == ("success", [])

        story.repository.merge(1)
        story.becomes(verdict="done", iterations=2)
        story.comment_says("Closed")
        assert [each["id"] for each in story.comments()] == [comment["id"]]
        for kind in ("comment", "check", "commit"):
            story.outcome(status="echo", type=kind)
    kinds = [notice["kind"] for notice in story.daemon.notices() if notice["loop"] == story.name]
    assert kinds == ["failure", "failure", "stop", "feedback", "escalate", "resolved", "done"]
    assert gitea.tokens["warden"] not in story.daemon.log.read_text()


def test_polling_alone_finds_the_same_and_catches_up_after_downtime(gitea, serve, tmp_path):
    story = Story(gitea, "gadgets", tmp_path)
    story.daemon = serve(story.settings("maintainer", 'poll = ["maintainer/gadgets"]\npoll_every = 0.5'))
    story.open()
    story.repository.run_jobs(FAILURE)
    story.comment_says("assert 41 == 42")

    story.daemon.stop()
    for offset in (2, 3):
        story.push({"price.py": f"def total(prices):\n    return sum(prices) - {offset} + {offset - 1}\n"})
        story.repository.run_jobs(FAILURE)
    story.daemon.start()
    story.becomes(iterations=3, head=story.head)
    wait_for(lambda: story.loop()["verdict"] in ("stop", "escalate"))
    followed = story.daemon.run("pr", story.url, "--every", "0.5")
    assert followed.returncode == 2, followed.stderr

    story.say("colleague", "/loopwarden resume the fixture was wrong")
    story.becomes(verdict="ok")

    story.push({"test_price.py": TEST.replace("def test_", "@pytest.mark.skip\ndef test_")})
    story.becomes(rule="tamper")
    story.repository.run_jobs()
    story.repository.merge(1)
    story.becomes(verdict="done")
    assert len(story.comments()) == 1
