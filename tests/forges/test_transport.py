import time

import pytest
from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.forges import transport
from loopwarden.forges.transport import ForgeBusy, ForgeRefused, Transport, segment
from tests.forges import stage
from tests.forges.stage import TOKEN, Forge, error, in_turn

forge = stage.forge


@pytest.fixture
async def http(forge):
    made = Transport(forge.url, f"Bearer {TOKEN}")
    yield made
    await made.close()


@pytest.fixture
async def elsewhere():
    async with Forge(token=None) as server:
        yield server


async def test_a_download_follows_a_redirect_abroad_without_the_token(forge, http, elsewhere):
    forge.answers["GET /old"] = error(301, Location="/log")
    forge.answers["GET /log"] = error(302, Location=f"{elsewhere.url}/blob%2F1?sig=a%2Bb")
    elsewhere.answers["GET /blob%2F1"] = "the log"
    assert await http.download("/old") == b"the log"
    (call,) = elsewhere.calls
    assert "Authorization" not in call.headers
    assert call.query["sig"] == "a+b"


async def test_no_other_call_leaves_the_origin(forge, http, elsewhere):
    forge.answers["POST /comments"] = error(307, Location=f"{elsewhere.url}/comments")
    with pytest.raises(ForgeRefused, match="another origin"):
        await http.send("POST", "/comments", {"body": "private"})
    link = {"Link": f'<{elsewhere.url}/items?page=2>; rel="next"'}
    forge.answers["GET /items"] = in_turn(web.json_response([1], headers=link), web.json_response([2]))
    assert await http.all("/items", list[int]) == [1, 2]
    assert elsewhere.calls == []


async def test_pages_that_have_not_changed_are_not_sent_again(forge, http):
    forge.answers["GET /items"] = items = [1, 2, 3, 4]
    assert await http.all("/items", list[int]) == [1, 2, 3, 4]
    items.append(5)
    assert await http.all("/items", list[int]) == [1, 2, 3, 4, 5]
    assert [call.status for call in forge.calls] == [200, 200, 304, 304, 200]


@pytest.mark.parametrize(
    ("status", "message", "headers", "wait"),
    [
        (429, "", {"Retry_After": 30}, 30),
        (403, "", {"X_RateLimit_Remaining": 0, "X_RateLimit_Reset": 900}, 900),
        (429, "", {"RateLimit_Remaining": 0, "RateLimit_Reset": 200}, 200),
        (403, "You have exceeded a secondary rate limit.", {}, 60),
    ],
)
async def test_a_rate_limit_is_waited_out_without_another_request(
    forge, http, status, message, headers, wait
):
    headers = {
        name: int(time.time()) + value if "Reset" in name else value for name, value in headers.items()
    }
    forge.answers["GET /user"] = error(status, message, **headers)
    for _ in range(2):
        with pytest.raises(ForgeBusy, match="rate limit") as raised:
            await http.get("/user", dict)
        assert wait - 20 < raised.value.retry_after <= wait
    assert len(forge.calls) == 1


@pytest.mark.parametrize(("status", "kind"), [(502, ForgeBusy), (403, ForgeRefused), (422, ForgeRefused)])
async def test_an_error_names_its_cause_and_never_the_token(forge, http, status, kind):
    forge.answers["GET /user"] = error(status, f"no use for {TOKEN}")
    with pytest.raises(kind, match=rf"answered {status}: no use for \[token\]"):
        await http.get("/user", dict)


async def test_a_web_page_in_place_of_the_api_points_to_the_setting(forge, http):
    forge.answers["GET /user"] = "<html>Sign in</html>"
    with pytest.raises(ForgeRefused, match="api_url"):
        await http.get("/user", dict)


async def test_a_forge_that_is_down_is_busy(forge, http):
    await forge.__aexit__()
    with pytest.raises(ForgeBusy, match="cannot be reached"):
        await http.get("/user", dict)


async def test_a_huge_log_keeps_its_end(forge, http, monkeypatch):
    monkeypatch.setattr(transport, "MOST_BYTES", 2**20)
    forge.answers["GET /log"] = b"noise\n" * 2**19 + b"the error"
    log = await http.download("/log", tail=True)
    assert log.endswith(b"the error")
    assert len(log) <= 2**20
    with pytest.raises(ForgeRefused, match="larger"):
        await http.download("/log")


def test_a_name_stays_one_piece_of_a_path():
    assert segment("../a?b#c") == "..%2Fa%3Fb%23c"
    with pytest.raises(BadInput):
        segment("..")


@pytest.mark.parametrize("status", [401, 403, 404])
@pytest.mark.parametrize("authorization", [None, "Bearer some-token"])
async def test_a_refusal_says_when_no_token_was_given(elsewhere, status, authorization):
    elsewhere.answers["GET /private"] = error(status)
    http = Transport(elsewhere.url, authorization)
    with pytest.raises(ForgeRefused) as refused:
        await http.download("/private")
    await http.close()
    assert ("no token was given" in str(refused.value)) == (authorization is None)
