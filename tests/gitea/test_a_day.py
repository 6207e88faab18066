"""A day of a dozen pull requests on a real Gitea and Redis, with `loopwarden` as the one required check."""

import json

import pytest

from tests.gitea.server import Repository
from tests.support.forge_story import failing
from tests.support.repos import commit, git
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.gitea, pytest.mark.timeout(600)]

WORKFLOW = """\
name: CI
on: {pull_request: {}, push: {branches: [main]}}
jobs:
  test: {runs-on: stub, steps: [{run: pytest}]}
  all-green: {runs-on: stub, needs: [test], if: "always()", steps: [{run: ./all-green}]}
"""
SUMMARY = "One or more required jobs failed\n##[error]Process completed with exit code 1."
BOT, PERSON = "fix-agent", "colleague"
HEADLINES = {"stop": "Stopped", "escalate": "Escalated", "warn": "Warning", "done": "Closed"}


class Day:
    def __init__(self, gitea, folder):
        self.gitea, self.repository = gitea, Repository(gitea, "shop", WORKFLOW)
        self.home = f"{gitea.host}/{self.repository.path}"
        self.clone, self.branches, self.changes, self.daemon = folder / "clone", {}, 0, None
        git(folder, "clone", "-q", self.repository.remote(BOT), self.clone)
        self.ci()

    # What people and bots do

    def commit_to(self, branch, user, amend=False):
        self.changes += 1
        git(self.clone, "switch", "-q", branch)
        if amend:
            git(self.clone, "reset", "-q", "--hard", "HEAD~")
        commit(self.clone, {f"{branch}.py": f"step = {self.changes}\n"})
        git(self.clone, "push", "-q", "--force", self.repository.remote(user), branch)

    def open(self, branch, user=BOT, title="Change the cart", new=True):
        if new:
            git(self.clone, "fetch", "-q", self.repository.remote(user), "main")
            git(self.clone, "branch", branch, "FETCH_HEAD")
            self.commit_to(branch, user)
        details = {"head": branch, "base": "main", "title": title}
        number = self.repository.api("POST", "/pulls", details, user)["number"]
        self.branches[number] = branch
        return number

    def push(self, number, user=BOT, amend=False):
        self.commit_to(self.branches[number], user, amend)

    def ci(self, *tests):
        """Ends the next run, in which these tests fail."""
        for _ in range(2):
            self.repository.run_job({"test": failing(*tests), "all-green": SUMMARY} if tests else {})

    def say(self, number, user, text):
        self.repository.api("POST", f"/issues/{number}/comments", {"body": text}, user)

    def set_state(self, number, state):
        self.repository.api("PATCH", f"/pulls/{number}", {"state": state}, BOT)

    def merge(self, number, *tests_failing_on_main):
        assert self.repository.try_merge(number, PERSON) == "merged"
        self.ci(*tests_failing_on_main)

    def cannot_merge(self, number):
        assert "status checks" in self.repository.try_merge(number, PERSON)

    # What Gitea shows, and what loopwarden says

    def statuses(self, number):
        head = self.repository.api("GET", f"/pulls/{number}")["head"]["sha"]
        statuses = self.repository.api("GET", f"/commits/{head}/status")["statuses"] or []
        return head, {each["context"]: each for each in statuses}

    def comments(self, number, marker="<!-- loopwarden -->"):
        comments = self.repository.api("GET", f"/issues/{number}/comments")
        return [each["body"] for each in comments if each["body"].startswith(marker)]

    def notices(self, number, kind):
        name = f"{self.home}#{number}"
        return [each for each in self.daemon.notices() if (each["loop"], each["kind"]) == (name, kind)]

    def agree(self, number, verdict, red_heads, says=""):
        """Waits until the loop, its status, label and comment, and Gitea's own jobs all tell this story."""
        seen = {}

        def look():
            loop = self.daemon.loops().get(f"{self.home}#{number}", {})
            seen.update(loop=loop)
            if (loop.get("verdict"), loop.get("iterations")) != (verdict, red_heads):
                return False
            head, statuses = self.statuses(number)
            own, comments = statuses.pop("loopwarden", {}), self.comments(number)
            labels = [each["name"] for each in self.repository.api("GET", f"/issues/{number}/labels")]
            is_red = any(each["status"] == "failure" for each in statuses.values())
            halts = verdict in ("stop", "escalate")
            headline = HEADLINES.get(verdict) or ("The checks fail" if is_red else "The checks pass")
            seen.update(status=own.get("status"), comments=comments, labels=labels)
            return (
                loop["head"] == head
                and (verdict == "done" or own.get("status") == ("failure" if halts else "success"))
                and (verdict == "done" or bool(loop["failing"]) == is_red)
                and labels == ["loop-stopped"] * halts
                and all(f"loopwarden: {headline}" in each and head[:7] in each for each in comments)
                and says in "".join(comments).replace("\\", "")
                and len(comments) <= 1
            )

        try:
            wait_for(look, pause=0.2)
        except AssertionError as error:
            error.add_note(json.dumps(seen, indent=1))
            raise

    def is_answered(self, number, text):
        wait_for(lambda: text in "".join(self.comments(number, "<!-- loopwarden answer")))


@pytest.fixture
def day(gitea, serve, redis_url, tmp_path):
    day = Day(gitea, tmp_path)
    day.daemon = serve(f"""
        redis.url = "{redis_url}"
        http = {{ listen = "127.0.0.1:0", token = "a-token-for-this-test-only" }}
        rules.forge.ignore_branches = ["renovate-*"]
        sinks.back = {{ kind = "forge", label = "loop-stopped" }}
        [webhooks.home]
        provider = "gitea"
        api_url = "{gitea.url}"
        token = "{gitea.tokens["warden"]}"
        secret = "hush"
        bots = ["{BOT}"]
    """)
    day.repository.hook(f"{day.daemon.url}/webhooks/home", "hush")
    required = {"rule_name": "main", "enable_status_check": True, "status_check_contexts": ["loopwarden"]}
    day.repository.api("POST", "/branch_protections", required)
    return day


def good_work_is_merged(day):
    plain = day.open("plain")
    day.ci()
    day.agree(plain, "ok", 0)
    assert day.comments(plain) == []
    day.merge(plain)
    day.agree(plain, "done", 0)

    ignored = day.open("renovate-lodash")
    day.ci()
    wait_for(lambda: day.statuses(ignored)[1].get("loopwarden", {}).get("status") == "success")
    day.merge(ignored)


def a_person_is_never_stopped(day):
    pull = day.open("by-hand", PERSON)
    day.ci("coupon")
    day.agree(pull, "ok", 1, says="test_coupon")
    day.push(pull, PERSON)
    day.ci("coupon")
    day.agree(pull, "ok", 2, says="the same failure as last time")


def a_flaky_test_is_known_behind_the_summary_job(day):
    first = day.open("flaky-one")
    day.ci("clock")
    day.agree(first, "ok", 1, says="test_clock")
    job = day.statuses(first)[1]["CI / test (pull_request)"]
    day.repository.rerun(job["target_url"].partition("/jobs/")[0])
    day.ci()
    day.agree(first, "ok", 1, says="The checks pass")

    second = day.open("flaky-two")
    day.ci("clock")
    day.agree(second, "ok", 1, says="a flaky failure")
    assert len(day.notices(second, "failure")) == 1
    return first


def a_red_base_counts_against_nobody_and_is_not_green(day, breaks_main):
    day.merge(breaks_main, "tax")
    wait_for(lambda: day.daemon.loops().get(f"{day.home}@main", {}).get("failing"))
    pull = day.open("on-red")
    day.ci("tax")
    day.agree(pull, "ok", 0, says="not by this pull request's fault")
    day.push(pull)
    day.ci("tax")
    day.agree(pull, "ok", 0, says="not by this pull request's fault")
    assert (len(day.notices(pull, "failure")), day.notices(pull, "resolved")) == (1, [])

    mend = day.open("mend-main", PERSON)
    day.ci()
    day.agree(mend, "ok", 0)
    day.merge(mend)
    day.push(pull)
    day.ci()
    day.agree(pull, "ok", 0, says="The checks pass")


def stopped(day, branch, test):
    """The second attempt is a force-push."""
    pull = day.open(branch)
    day.ci(test)
    day.agree(pull, "ok", 1, says=f"test_{test}")
    day.push(pull, amend=True)
    day.ci(test)
    day.agree(pull, "stop", 2, says="/loopwarden reset REASON")
    day.cannot_merge(pull)
    return pull


def a_stop_outlasts_a_reopening_and_a_new_pull_request(day):
    pull = stopped(day, "stubborn", "discount")
    day.set_state(pull, "closed")
    day.agree(pull, "done", 2)
    day.set_state(pull, "open")
    day.ci("discount")
    day.agree(pull, "stop", 2)
    day.cannot_merge(pull)

    day.set_state(pull, "closed")
    day.agree(pull, "done", 2)
    again = day.open("stubborn", new=False)
    day.ci("discount")
    day.agree(again, "stop", 2, says="test_discount")
    day.cannot_merge(again)


def a_stop_outlasts_a_rename_and_ends_with_a_replan(day):
    pull = stopped(day, "total", "total")
    day.repository.api("PATCH", "", {"name": "store"})
    day.repository.path = "maintainer/store"
    day.say(pull, BOT, "/loopwarden resume let me go on")
    day.is_answered(pull, "only a person")
    day.say(pull, "outsider", "/loopwarden reset try something else")
    day.is_answered(pull, "no write access")
    day.agree(pull, "stop", 2)
    day.cannot_merge(pull)
    assert "STOP" in day.daemon.run("status", f"maintainer/store#{pull}").stdout.upper()

    day.say(pull, BOT, "/loopwarden reset round after the sum, not before")
    day.agree(pull, "ok", 2, says="round after the sum")
    day.push(pull)
    day.ci()
    day.agree(pull, "ok", 2, says="The checks pass")
    day.merge(pull)
    day.agree(pull, "done", 2)


def a_pause_lets_a_stopped_pull_request_through(day):
    pull = stopped(day, "urgent", "shipping")
    assert day.daemon.run("pause").returncode == 0
    wait_for(lambda: "only observing" in day.comments(pull)[0])
    day.merge(pull)
    return pull


def test_a_day_with_loopwarden_as_a_required_check(day):
    good_work_is_merged(day)
    a_person_is_never_stopped(day)
    green = a_flaky_test_is_known_behind_the_summary_job(day)
    a_red_base_counts_against_nobody_and_is_not_green(day, green)
    a_stop_outlasts_a_reopening_and_a_new_pull_request(day)
    a_stop_outlasts_a_rename_and_ends_with_a_replan(day)
    a_pause_lets_a_stopped_pull_request_through(day)

    last = day.open("evening", PERSON)
    day.ci()
    day.agree(last, "ok", 0)
    assert last == 12
    assert all(name.startswith(day.home) for name in day.daemon.loops())
    assert not [each for each in day.daemon.notices() if each["kind"] == "health"]
