import pytest

from loopwarden.errors import BadInput
from loopwarden.forges.following import target_at
from loopwarden.settings.webhooks import WebhookSettings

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
