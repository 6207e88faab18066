import base64
import json
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from standardwebhooks import Webhook

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Delivery
from loopwarden.forges.verification import is_genuine, open_entry, seal_entry
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.store.protocol import Entry
from tests.forges.deliveries import SECRET, raw_entry, recorded, signed

KEY = "whsec_" + base64.b64encode(bytes(range(32))).decode()
SENT = 1_700_000_000


def source(provider, secret=SECRET, **more):
    return WebhookSettings(provider=provider, secret=secret, **more)


def test_githubs_published_test_vector_verifies():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    delivery = Delivery({"x-hub-signature-256": signature}, b"Hello, World!")
    assert is_genuine(delivery, source("github", "It's a Secret to Everybody"), 0)


def test_every_recorded_gitea_delivery_verifies_with_its_secret_alone():
    for delivery in recorded("pull-request-life") + recorded("fork-and-edge-cases"):
        assert is_genuine(delivery, source("gitea"), 0)
        assert not is_genuine(delivery, source("gitea", "another"), 0)
        assert not is_genuine(delivery._replace(body=delivery.body + b" "), source("gitea"), 0)


def test_github_signs_a_form_as_it_is_sent():
    delivery = signed("push", urlencode({"payload": '{"a": "b c+&"}'}).encode())
    assert is_genuine(delivery, source("github"), 0)
    assert json.loads(delivery.payload) == {"a": "b c+&"}


@pytest.mark.parametrize("provider", ["github", "gitlab", "gitea", "forgejo", "generic"])
@pytest.mark.parametrize("value", ["", "sha256=", "sha256=é\udcff", "v1,", "9" * 5000], ids=range(5))
def test_a_missing_or_odd_signature_is_not_genuine(provider, value):
    names = "x-hub-signature-256 x-gitea-signature x-gitlab-token webhook-signature webhook-timestamp"
    assert not is_genuine(Delivery(dict.fromkeys(names.split(), value), b"{}"), source(provider), 0)


@pytest.mark.parametrize("provider", ["gitlab", "generic"])
def test_a_timestamp_is_judged_as_of_the_entrys_arrival(provider):
    signature = Webhook(KEY).sign("m1", datetime.fromtimestamp(SENT, UTC), "{}")
    headers = {"Webhook-Id": "m1", "Webhook-Timestamp": SENT, "Webhook-Signature": f"v1,old {signature}"}
    fields, sources = raw_entry("work", Delivery(headers, b"{}")), {"work": source(provider, KEY)}
    assert open_entry(Entry(f"{SENT + 10}000-0", fields), sources)[0] == "work"
    with pytest.raises(BadInput, match="signature"):
        open_entry(Entry(f"{SENT + 600}000-0", fields), sources)


def test_no_secret_of_a_gitlab_delivery_is_stored():
    body = {
        "object_kind": "pipeline",
        "object_attributes": {"variables": [{"key": "DB", "value": "hunter2"}]},
    }
    headers = {"x-gitlab-token": SECRET, "x-gitlab-event": "Pipeline Hook", "authorization": "Basic hunter2"}
    for content in (json.dumps(body).encode(), json.dumps(body).encode()[:-1]):
        assert is_genuine(Delivery(headers, content), source("gitlab"), 0)
        fields = seal_entry("work", source("gitlab"), Delivery(headers, content))
        assert not any(
            secret in value for value in fields.values() for secret in (b"hunter2", SECRET.encode())
        )
        assert open_entry(Entry("1-0", fields), {"work": source("gitlab")})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"body": b"{ }"}, "`seal`"),
        ({"headers": b'{"x-github-event": "status"}'}, "`seal`"),
        ({"source": b"twin"}, "`seal`"),
        ({"source": b"unknown"}, "`source`"),
        ({"headers": b"[]"}, "`headers`"),
        ({"seal": None}, "signature"),
        ({"body": None}, "`body`"),
    ],
)
def test_an_entry_that_was_changed_is_refused(change, cause):
    fields = seal_entry("work", source("github"), signed("push", b"{}")) | change
    entry = Entry("1-0", {name: value for name, value in fields.items() if value is not None})
    with pytest.raises(BadInput, match=cause):
        open_entry(entry, {"work": source("github"), "twin": source("github")})


def test_what_was_accepted_outlives_a_change_of_secret():
    entry = Entry("1-0", seal_entry("work", source("github"), signed("push", b"{}")))
    assert open_entry(entry, {"work": source("github", "new", previous_secret=SECRET)})[1].body == b"{}"
