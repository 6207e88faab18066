import pytest


@pytest.fixture(params=["sqlite", "redis"])
async def runtime(request, make_runtime):
    if request.param == "sqlite":
        return make_runtime()
    return make_runtime(redis={"url": request.getfixturevalue("redis_url")})
