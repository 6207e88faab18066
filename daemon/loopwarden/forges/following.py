"""Follows one pull request for ``loopwarden pr``, with a temporary engine that writes nothing back."""

import asyncio
import re
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic import SecretStr, ValidationError

from loopwarden.engine import housekeeping
from loopwarden.engine.engine import Engine
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges import jobs
from loopwarden.forges.polling import LastPoll, LoopPoller
from loopwarden.forges.providers import open_api
from loopwarden.forges.translation import repository_name
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.model.limits import Limits
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName
from loopwarden.model.notices import Notice
from loopwarden.settings import Settings
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings
from loopwarden.store.protocol import BEGINNING

_SOURCE_NAME = "pr"
_REFRESH_SECONDS = 1.0
_URL = re.compile(r"(https?://[^/@\s]+)/(\S+?)/(pull|pulls|(?:-/)?merge_requests)/([0-9]{1,18})(?:[/?#]\S*)?")
_PROVIDER_BY_URL_WORD = {"pull": "github", "pulls": "gitea"}
_TOKEN_VARIABLES = {
    PROVIDERS["github"].public_api: ("GH_TOKEN", "GITHUB_TOKEN"),
    PROVIDERS["gitlab"].public_api: ("GITLAB_TOKEN",),
}


class PullAddress(NamedTuple):
    source: WebhookSettings
    """A source that polls only the pull request's repository."""
    number: int


def target_at(
    url: str, sources: Iterable[WebhookSettings], environment: Mapping[str, str], token: str | None
) -> PullAddress:
    """Works out the provider, API and token from a URL. A token is used only for its own host."""
    if not (match := _URL.fullmatch(url.strip())):
        example = "https://github.com/acme/shop/pull/7"
        raise BadInput(f"{url!r} is not the address of a pull request, such as {example}")
    origin, path, provider = match[1], match[2], _PROVIDER_BY_URL_WORD.get(match[3], "gitlab")
    root, host = origin, repository_name(f"{origin}/{path}").partition("/")[0]
    if provider == "gitea":
        *sub_path, owner, name = path.split("/")
        root, path = "/".join([origin, *sub_path]), f"{owner}/{name}"
    elif provider == "github":
        root = "https://api.github.com" if host == "github.com" else f"{origin}/api/v3"
    try:
        guessed = WebhookSettings(provider=provider, api_url=root, poll=[path])
        configured = [each for each in sources if _forge_of(each) == _forge_of(guessed)]
        source = max(configured, key=lambda each: each.has_credentials, default=guessed)
        if not (token or source.has_credentials):
            variables = _TOKEN_VARIABLES.get(source.api_root or "", ())
            token = next(filter(None, map(environment.get, variables)), None)
        prefix = urlsplit(source.api_root or "").path.removesuffix("/api/v4").strip("/")
        values = {**dict(source), "poll": [path.removeprefix(f"{prefix}/")]}
        if token:
            values |= {"token": SecretStr(token), "app_id": None, "private_key": None}
        return PullAddress(WebhookSettings.model_validate(values), int(match[4]))
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(f"cannot follow {url}: `{fault['loc'][0]}`: {fault['msg']}") from None


def _forge_of(source: WebhookSettings) -> tuple[str, str]:
    return PROVIDERS[source.provider].module, urlsplit(source.api_root or "").netloc.lower()


async def follow(
    target: PullAddress, settings: Settings, every: float, strict: bool
) -> AsyncGenerator[Notice | Loop | ForgeBusy, None]:
    """Yields each new notice, and the loop's state about once a second, for ever.

    If the forge is unreachable on the first poll, ``ForgeBusy`` is raised. On later polls it is yielded.
    """
    api = open_api(target.source)
    assert api is not None
    position = BEGINNING
    try:
        where = ForgeName(await api.repository(target.source.poll[0]), target.number)
        async with _temporary_runtime(target, settings, strict) as runtime:
            poller, began = LoopPoller(runtime, _SOURCE_NAME, api), int(time.time())
            last, last_of_base, next_poll = LastPoll(), LastPoll(), 0.0
            while True:
                if time.monotonic() >= next_poll:
                    pause = every
                    try:
                        pull = await api.pull(where)
                        base = ForgeName(where.repository, branch=pull.base)
                        with suppress(ForgeRefused):
                            last_of_base = await poller.branch(base, last_of_base)
                        last = await poller.pull(pull, last, began)
                    except ForgeBusy as error:
                        if not next_poll:
                            raise
                        pause = max(every, error.retry_after)
                        yield error
                    next_poll = time.monotonic() + pause
                if (loop := await runtime.reader.loop(str(where))) is None:
                    raise BadInput(f"{where} cannot be followed: the forge gives no head for it")
                async for entry_id, notice in runtime.reader.notices_after(position):
                    position = entry_id
                    if notice.loop == loop.name:
                        yield replace(notice, report=None)
                yield loop
                await asyncio.sleep(min(every, _REFRESH_SECONDS))
    finally:
        await api.close()


@asynccontextmanager
async def _temporary_runtime(target: PullAddress, settings: Settings, strict: bool) -> AsyncIterator[Runtime]:
    with tempfile.TemporaryDirectory(prefix="loopwarden-pr-") as folder:
        limits, webhooks = _limits(settings.rules, strict), {_SOURCE_NAME: target.source}
        own = Settings(state_dir=Path(folder), rules=limits, triage=settings.triage, webhooks=webhooks)
        engine = Engine(own.open_store(), own, _SOURCE_NAME)
        runtime, engine_task = Runtime(engine), asyncio.create_task(engine.run())
        try:
            housekeeping.start(runtime)
            jobs.start(runtime)
            yield runtime
        finally:
            await runtime.close()
            engine_task.cancel()
            await asyncio.wait([engine_task])
            await engine.store.close()


def _limits(limits: Limits, strict: bool) -> Limits:
    """Returns the user's limits without re-runs, and without filters that could exclude the pull request."""
    filters = ("repositories", "authors", "labels", "branches")
    changes: dict[str, object] = {prefix + name: () for name in filters for prefix in ("", "ignore_")}
    changes |= {"drafts": True, "reruns": 0}
    if strict:
        changes["agent_branches"] = ("*",)
    return limits.model_copy(update={"forge": limits.forge.model_copy(update=changes)})
