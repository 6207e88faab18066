"""Keeps asking each forge whether it takes its token, since without one logs and diffs just go missing."""

import asyncio
from functools import partial

from loopwarden.engine.runtime import Runtime
from loopwarden.forges.api import Api
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused

_FIRST_SECONDS = 5.0


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.token and (api := open_api(source)):
            runtime.expect(f"token:{name}")
            runtime.spawn(f"token:{name}", partial(_keep_asking, runtime, name, api), vital=False)


async def _keep_asking(runtime: Runtime, name: str, api: Api) -> None:
    settings = runtime.settings
    # Often enough that a dead token is known before the parts that it breaks get notices of their own.
    interval = settings.notify.health_after / 2
    users = (f"poll:{name}", *(f"sink:{key}" for key, sink in settings.sinks.items() if sink.kind == "forge"))
    mend = f"Put a new `token` under [webhooks.{name}], then run `loopwarden config reload`."
    refusal = None
    try:
        await asyncio.sleep(min(_FIRST_SECONDS, interval))
        while True:
            try:
                await api.login()
                refusal = None
            except ForgeBusy:
                await asyncio.sleep(interval)
                continue
            except ForgeRefused as error:
                # An app's token, or one with narrow scopes, works without being allowed to ask this.
                if error.status == 401:
                    refusal = f"the token has expired or was revoked: {error}"
            runtime.report(f"token:{name}", not refusal, refusal or "", False, mend=mend, explains=users)
            await asyncio.sleep(interval)
    finally:
        await api.close()
