"""Asks each forge whether the token or the App may do all that the settings need."""

import asyncio
import math
import time
from contextlib import suppress

from loopwarden.forges.providers import ForgeApi, open_api
from loopwarden.forges.providers.github_api import GitHubApi
from loopwarden.forges.providers.github_permissions import access_faults
from loopwarden.forges.transport import ForgeBusy, ForgeRefused, NoAccess
from loopwarden.model.parts import Diagnosis, broken, ok, warn
from loopwarden.settings import Settings

_FORGE_SECONDS = 20
_PAGE_WAIT_SECONDS = 1
_KEEP_SECONDS = 600
_KEEP_FAULT_SECONDS = 60


class ForgeDiagnoses:
    """Keeps the forges' answers, since an open dashboard asks every few seconds and forges limit calls."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._found: list[Diagnosis] | None = None
        self._expires = -math.inf
        self._asking: asyncio.Task[None] | None = None

    async def latest(self, *, fresh: bool) -> list[Diagnosis]:
        """A slow forge holds up only a caller who wants ``fresh`` answers."""
        if (fresh or time.monotonic() > self._expires) and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self._ask())
        if self._asking:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._asking), None if fresh else _PAGE_WAIT_SECONDS)
        return [warn("forges", "their answers are awaited")] if self._found is None else self._found

    async def _ask(self) -> None:
        self._found = await ask_forges(self._settings)
        has_fault = any(each.state == "broken" for each in self._found)
        self._expires = time.monotonic() + (_KEEP_FAULT_SECONDS if has_fault else _KEEP_SECONDS)


async def ask_forges(settings: Settings) -> list[Diagnosis]:
    apis = {name: api for name, source in settings.webhooks.items() if (api := open_api(source))}
    answers = await asyncio.gather(*(_diagnose_forge(name, settings, api) for name, api in apis.items()))
    return [each for found in answers for each in found]


async def _diagnose_forge(name: str, settings: Settings, api: ForgeApi) -> list[Diagnosis]:
    """Returns each fault once, or a single good diagnosis."""
    label, source, table = f"forge {name}", settings.webhooks[name], f"[webhooks.{name}]"
    credential = "the App" if source.app_id else "`token`"
    found: list[str] = []
    faults: list[Diagnosis] = []
    try:
        async with asyncio.timeout(_FORGE_SECONDS):
            try:
                if source.has_credentials:
                    found.append(f"the {'key' if source.app_id else 'token'} is {await api.login()}'s")
            except ForgeRefused as error:
                if error.status != 403 or source.app_id:
                    raise
                # An app's token, or one with narrow scopes, can work without being allowed to ask this.
                detail = f"cannot tell whose the token is: {error}"
                faults.append(warn(label, detail, f"Let the token of {table} read its own user."))
            for repository in source.poll:
                try:
                    found.append(f"{await api.repository(repository)} can be read")
                except (ForgeRefused, ForgeBusy) as error:
                    keys = f"{repository} in `poll`, and that {credential} may read it,"
                    faults.append(_forge_fault(label, error, keys, table))
            if source.has_credentials and isinstance(api, GitHubApi):
                for fault in await access_faults(api, source, settings):
                    faults.append(
                        Diagnosis(label, "broken" if fault.certain else "warn", fault.cause, fault.mend)
                    )
    except (ForgeRefused, ForgeBusy) as error:
        keys = f"`{'app_id' if source.app_id else 'token'}` and `api_url`"
        faults.append(_forge_fault(label, error, keys, table))
    except TimeoutError:
        faults.append(_forge_fault(label, ForgeBusy(f"no answer in {_FORGE_SECONDS} s"), "", table))
    finally:
        await api.close()
    return list({each.detail: each for each in faults}.values()) or [ok(label, "; ".join(found))]


def _forge_fault(label: str, error: ForgeRefused | ForgeBusy, keys: str, table: str) -> Diagnosis:
    if isinstance(error, NoAccess):
        return broken(label, str(error), f"{error.mend}.")
    if isinstance(error, ForgeRefused):
        return broken(label, str(error), f"Check {keys} under {table}.")
    if error.retry_after:
        return broken(label, str(error), "Its work waits until then. If this recurs, raise `poll_every`.")
    return broken(label, str(error), f"Check the forge, and `api_url` under {table}.")
