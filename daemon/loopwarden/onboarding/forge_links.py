"""Whether each forge takes its token, and shows the repositories that are to be polled."""

import asyncio
from collections.abc import Iterator

from loopwarden.forges.api import Api
from loopwarden.forges.table import open_api
from loopwarden.forges.transport import ForgeBusy, ForgeRefused
from loopwarden.onboarding.link import Diagnosis
from loopwarden.settings import Settings
from loopwarden.settings.webhooks import WebhookSettings

_SECONDS = 20


def forge_links(settings: Settings) -> Iterator[Diagnosis]:
    for name, source in settings.webhooks.items():
        if api := open_api(source):
            yield asyncio.run(_link(name, source, api))


async def _link(name: str, source: WebhookSettings, api: Api) -> Diagnosis:
    label, keys = f"forge {name}", "`token` and `api_url`"
    try:
        async with asyncio.timeout(_SECONDS):
            found = [f"the token is {await api.login()}'s"] if source.token else []
            for path in source.poll:
                keys = f"{path} in `poll`, and that `token` may read it,"
                found.append(f"{await api.repository(path)} can be read")
    except ForgeRefused as error:
        if error.status == 403 and keys.startswith("`token`"):
            # An app's token, or one with narrow scopes, can work without being allowed to ask this.
            detail = f"cannot tell whose the token is: {error}"
            return Diagnosis(label, "warn", detail, f"Let the token of [webhooks.{name}] read its own user.")
        return Diagnosis(label, "broken", str(error), f"Check {keys} under [webhooks.{name}].")
    except (ForgeBusy, TimeoutError) as error:
        detail = str(error) or f"no answer in {_SECONDS} s"
        return Diagnosis(label, "broken", detail, f"Check the forge, and `api_url` under [webhooks.{name}].")
    finally:
        await api.close()
    return Diagnosis(label, "ok", "; ".join(found))
