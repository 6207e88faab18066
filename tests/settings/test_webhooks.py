import pytest
from pydantic import ValidationError

from loopwarden.settings.webhooks import WebhookSettings


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"provider": "github"}, "no `secret`"),
        ({"provider": "github", "secret": ""}, "no `secret`"),
        ({"provider": "gitea", "secret": "s", "token": "t"}, "need `api_url`"),
        ({"provider": "generic", "secret": "s", "token": "t"}, "has no API"),
        ({"provider": "github", "secret": "s", "token": "two words"}, "space"),
        ({"provider": "github", "secret": "s", "api_url": "git.example"}, "address"),
        ({"provider": "github", "secret": "s", "api_url": "https://me:pw@git.example"}, "password"),
        ({"provider": "github", "poll": ["shop"]}, "pattern"),
    ],
)
def test_an_incomplete_source_is_refused_by_its_cause(values, cause):
    with pytest.raises(ValidationError, match=cause):
        WebhookSettings(**values)


def test_a_source_with_no_secret_takes_deliveries_only_if_it_is_marked_insecure():
    assert WebhookSettings(provider="github", insecure=True).receives
    assert not WebhookSettings(provider="github", poll=["acme/shop"]).receives


@pytest.mark.parametrize("url", ["https://git.example", "https://git.example/api/v1/"])
def test_a_forges_own_address_serves_as_its_apis(url):
    assert WebhookSettings(provider="gitea", secret="s", api_url=url).api_root == "https://git.example/api/v1"
