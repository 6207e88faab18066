import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from loopwarden.onboarding.doctor import diagnose_forges
from loopwarden.settings import Settings


@pytest.mark.parametrize(
    ("status", "poll", "state", "words"),
    [
        (200, [], "ok", "the token is warden's"),
        (200, ["acme/typo"], "broken", "acme/typo in `poll`"),
        (401, [], "broken", "Check `token`"),
        (403, [], "warn", "cannot tell whose"),
        (502, [], "broken", "Check the forge"),
    ],
)
async def test_a_token_is_tried_on_its_forge_and_never_shown(status, poll, state, words):
    async def user(request):
        given = request.headers["Authorization"]
        assert given.endswith(" s3cr3t")
        return web.json_response({"login": "warden", "message": f"no {given}"}, status=status)

    app = web.Application()
    app.router.add_get("/api/v1/user", user)
    async with TestServer(app) as forge:
        source = {"provider": "gitea", "secret": "x", "api_url": str(forge.make_url("")), "poll": poll}
        sources = {"work": source | {"token": "s3cr3t"}, "tokenless": source | {"poll": []}}
        (link,) = await asyncio.to_thread(
            list, diagnose_forges(Settings.model_validate({"webhooks": sources}))
        )

    assert (link.name, link.state) == ("forge work", state)
    assert words in link.detail + link.mend
    assert "s3cr3t" not in repr(link)
