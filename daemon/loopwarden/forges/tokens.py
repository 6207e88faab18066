"""Checks regularly that each forge accepts its token. With a dead token, logs and diffs just go missing."""

import asyncio
from functools import partial

from loopwarden.engine.runtime import Runtime
from loopwarden.forges.api import ForgeApi
from loopwarden.forges.providers import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused

_FIRST_CHECK_SECONDS = 5.0


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.token and (api := open_api(source)):
            runtime.expect(f"token:{name}")
            runtime.spawn(f"token:{name}", partial(_monitor, runtime, name, api), vital=False)


async def _monitor(runtime: Runtime, name: str, api: ForgeApi) -> None:
    settings = runtime.settings
    # At this rate a dead token is found before the parts that need it send health notices of their own.
    interval = settings.notify.health_after / 2
    users = (f"poll:{name}", *(f"sink:{key}" for key, sink in settings.sinks.items() if sink.kind == "forge"))
    mend = f"Put a new `token` under [webhooks.{name}], then run `loopwarden config reload`."
    fault = ""
    try:
        await asyncio.sleep(min(_FIRST_CHECK_SECONDS, interval))
        while True:
            try:
                await api.login()
                fault = ""
            except ForgeBusy:
                await asyncio.sleep(interval)
                continue
            except ForgeRefused as error:
                # An app's token, or one with narrow scopes, works even though it may not read its user.
                if error.status == 401:
                    fault = f"the token has expired or was revoked: {error}"
            runtime.report(f"token:{name}", not fault, fault, False, mend=mend, explains=users)
            await asyncio.sleep(interval)
    finally:
        await api.close()
