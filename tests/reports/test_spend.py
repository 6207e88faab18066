"""Spend by loop and by day, through the daemon's route."""

import pytest

from loopwarden.errors import BadInput
from tests.web.browser.night import spending


def test_spend_is_summed_by_loop_and_day_within_the_period(serve):
    daemon = serve('owner = "dev"')
    events = spending("cart", "dev", (240, 7000, 7), (48, 2000, 2), (0, 1000, 1))
    daemon.client.emit(events + spending("docs", "writer", (0, 500, 0)))
    _, earlier, today = (event["time"][:10] for event in events)

    week = daemon.client.get("/v1/spend")
    assert week["total"] == {"tokens": 3500, "cost": 3, "unpriced_tokens": 500}
    assert {day: each["tokens"] for day, each in week["days"].items()} == {earlier: 2000, today: 1500}
    assert [(each["loop"], each["total"]["cost"]) for each in week["loops"]] == [("cart", 3), ("docs", None)]
    assert daemon.client.get("/v1/spend", since="30d")["total"]["tokens"] == 10_500
    assert daemon.client.get("/v1/spend", since="12h", mine="1")["total"]["tokens"] == 1000
    assert daemon.client.get("/v1/spend", owner="nobody")["loops"] == []
    with pytest.raises(BadInput, match="`since`"):
        daemon.client.get("/v1/spend", since="lately")
