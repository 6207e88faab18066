import asyncio
from subprocess import PIPE

import pytest

from loopwarden.errors import BadInput
from loopwarden.forges.following import target_at
from loopwarden.settings.webhooks import WebhookSettings
from tests.forges import stage
from tests.forges.deliveries import job
from tests.forges.shop import AT, Shop, soon
from tests.forges.stage import LOG, TOKEN
from tests.support.daemon import program
from tests.support.waiting import PATIENCE

forge = stage.forge

SOURCES = [WebhookSettings(provider="forgejo", secret="s", token="ours", api_url="https://git.example")]
ENVIRONMENT = {"GITHUB_TOKEN": "github's", "GITLAB_TOKEN": "gitlab's"}


@pytest.mark.parametrize(
    ("url", "root", "path", "token"),
    [
        ("https://github.com/a/b/pull/7/files?w=1", "https://api.github.com", "a/b", "github's"),
        ("https://github.example/a/b/pull/7", "https://github.example/api/v3", "a/b", None),
        (
            "https://gitlab.com/a/t/b/-/merge_requests/7#note_1",
            "https://gitlab.com/api/v4",
            "a/t/b",
            "gitlab's",
        ),
        ("http://git.example/a/b/pulls/7", "https://git.example/api/v1", "a/b", "ours"),
        ("https://git.example:8443/sub/a/b/pulls/7", "https://git.example:8443/sub/api/v1", "a/b", None),
    ],
)
def test_an_address_gets_only_its_own_hosts_token(url, root, path, token):
    source, number = target_at(url, SOURCES, ENVIRONMENT, None)
    assert (source.api_root, source.poll, number) == (root, [path], 7)
    assert (source.token and source.token.get_secret_value()) == token


@pytest.mark.parametrize("url", ["7", "https://git.example/a/b/issues/7", "https://git.example/a/pulls/7"])
def test_anything_else_is_refused(url):
    with pytest.raises(BadInput):
        target_at(url, SOURCES, {}, None)


def failed(sha):
    return job(sha, 1, app={"slug": "github-actions", "name": "GitHub Actions"})


async def test_pr_says_that_an_inherited_failure_is_red_and_exits_1_if_it_is_closed_so(forge, serve):
    shop = Shop(forge)
    forge.answers[f"GET {AT}/actions/jobs/1/logs"] = LOG
    shop.checked("m1", failed("m1"))
    shop.push("a1", failed("a1"))
    settings = (
        f'[webhooks.work]\nprovider = "github"\nsecret = "s"\napi_url = "{forge.url}"\ntoken = "{TOKEN}"'
    )
    daemon = await asyncio.to_thread(serve, settings)
    command = [*program(), "pr", f"{forge.url}/acme/shop/pull/7", "--every", "0.2"]
    process = await asyncio.create_subprocess_exec(*command, env=daemon.env, stdout=PIPE, stderr=PIPE)
    try:
        async with asyncio.timeout(PATIENCE):
            await process.stderr.readuntil(b"not by this pull request's fault")
            shop.pull.update(state="closed", updated_at=soon())
            said, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    assert process.returncode == 1
    assert b"closed, with a failed job" in said
