import pytest

from loopwarden.forges.providers import provider_of
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_listed_provider_can_be_set_and_has_the_api_that_its_listing_says(name):
    source = WebhookSettings(provider=name, insecure=True)
    assert (provider_of(source.provider).api is None) == (PROVIDERS[name].api_path is None)
