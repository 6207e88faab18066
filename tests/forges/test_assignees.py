"""A bot's pull request belongs to its assignee."""

import json

import pytest

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.polling import Poller
from loopwarden.forges.providers import open_api
from tests.forges import stage
from tests.forges.deliveries import REPOSITORY, pull, translated, user
from tests.forges.shop import Shop
from tests.support.forge_story import Story

forge = stage.forge


def github_like(header):
    def delivery(author, assignees, minute):
        author = {"login": author, "type": "Bot" if author == "Copilot" else "User"}
        fields = {"user": author, "assignees": [user(each) for each in assignees] or None}
        request = pull("a1", updated_at=f"2026-01-05T09:0{minute}:00Z") | fields
        action = "opened" if not minute else "assigned" if assignees else "unassigned"
        body = {"action": action, "repository": REPOSITORY, "pull_request": request, "sender": user("lead")}
        return Delivery({header: "pull_request"}, json.dumps(body).encode())

    return delivery


def gitlab(author, assignees, minute):
    request = {
        "iid": 7,
        "source_branch": "fix",
        "target_branch": "main",
        "last_commit": {"id": "a1"},
        "action": "update" if minute else "open",
        "updated_at": f"2026-01-05T09:0{minute}:00Z",
    }
    body = {
        "object_kind": "merge_request",
        "project": {"web_url": "https://gitlab.example/acme/shop", "path_with_namespace": "acme/shop"},
        "user": {"username": "lead" if minute else author},
        "object_attributes": request,
    } | ({"assignees": [{"username": each} for each in assignees]} if assignees else {})
    return Delivery({"x-gitlab-event": "Merge Request Hook"}, json.dumps(body).encode())


@pytest.mark.parametrize(
    ("provider", "delivery", "bot"),
    [
        ("github", github_like("x-github-event"), "Copilot"),
        ("gitea", github_like("x-gitea-event"), "robot"),
        ("gitlab", gitlab, "project_1_bot_ab12"),
    ],
)
def test_the_owner_follows_assignments_only_where_a_bot_is_the_author(provider, delivery, bot):
    def owners(author):
        story = Story(agent_authors=("robot",))
        for minute, assignees in enumerate([[], [bot, "ana"], ["bo", "ana"], ["bo"], []]):
            (event,) = translated(provider, delivery(author, assignees, minute))
            yield story.take(event).owner or None

    assert list(owners(bot)) == [None, "ana", "ana", "bo", None]
    assert list(owners("carla")) == ["carla"] * 5


async def test_a_poll_sees_a_reassignment(forge, make_runtime):
    shop = Shop(forge)
    shop.checked("a1")
    runtime = make_runtime(webhooks={"work": stage.source(forge, poll=["acme/shop"])})
    api = open_api(runtime.settings.webhooks["work"])
    poller = Poller(runtime, "work", api)
    for login in ("ana", "bo"):
        shop.pull["assignees"] = [user(login)]
        await poller.round()
        assert (await runtime.reader.loop(stage.LOOP)).owner == login
    await api.close()
