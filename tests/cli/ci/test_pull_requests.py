import asyncio
import json

import pytest
from click.testing import CliRunner

from loopwarden.cli.pull_requests import pr
from loopwarden.forges.transport import ForgeRefused
from tests.forges import stage
from tests.forges.deliveries import job
from tests.forges.shop import AT, Shop
from tests.forges.stage import LOG, TOKEN
from tests.support.waiting import eventually

forge = stage.forge


@pytest.fixture
def follow(forge, tmp_path, monkeypatch):
    config = tmp_path / "config.toml"
    config.write_text(
        f'[webhooks.work]\nprovider = "github"\nsecret = "s"\ntoken = "{TOKEN}"\napi_url = "{forge.url}"'
    )
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(config))
    args = [f"{forge.url}/acme/shop/pull/7", "--every", "0.1"]
    return lambda *more: asyncio.create_task(asyncio.to_thread(CliRunner().invoke, pr, [*args, *more]))


@pytest.mark.parametrize(("second", "code", "verdict"), [("success", 0, "ok"), ("failure", 2, "stop")])
async def test_it_follows_until_green_or_stopped_and_exits_with_the_verdict(
    forge, follow, second, code, verdict
):
    shop = Shop(forge)
    forge.answers |= {f"GET {AT}/actions/jobs/{number}/logs": LOG for number in (1, 2)}
    shop.push("a1", job("a1", 1))
    following = follow("--json")
    await eventually(
        lambda: forge.sent(f"GET {AT}/actions/jobs/1/logs") and len(forge.sent(f"GET {AT}/pulls/7")) > 3
    )
    shop.push("a2", job("a2", 2, second))
    result = await following
    first, *_, last = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, last["verdict"], first["kind"]) == (code, verdict, "failure")
    assert "test_total" in first["evidence"][0]
    assert all(call.route.startswith("GET") for call in forge.calls)


async def test_a_closed_pull_request_ends_it_at_once(forge, follow):
    shop = Shop(forge)
    shop.push("a1")
    shop.pull["state"] = "closed"
    result = await follow()
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1].startswith("DONE  acme/shop#7")


async def test_one_that_does_not_exist_is_an_error_and_no_verdict(follow):
    error = (await follow()).exception
    assert isinstance(error, ForgeRefused)
    assert (error.status, error.exit_code) == (404, 69)
