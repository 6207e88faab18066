"""Notices a webhook whose deliveries keep failing their signature, as they do when its secret is wrong."""

from collections import Counter

from loopwarden.engine.runtime import Runtime

_REFUSALS = 3
"""In a row. Anyone who knows the address can cause one."""


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.receives:
            runtime.expect(f"signature:{name}")
    runtime.provide(_Refusals())


class _Refusals(Counter[str]):
    """For each webhook, the deliveries refused since the last genuine one."""


def note_signature(runtime: Runtime, name: str, *, genuine: bool) -> None:
    if (refusals := runtime.find(_Refusals)) is None:
        return
    refusals[name] = 0 if genuine else refusals[name] + 1
    if genuine or refusals[name] >= _REFUSALS:
        detail = "" if genuine else f"the last {refusals[name]} deliveries were refused for their signature"
        mend = (
            f"Give the sender, [webhooks.{name}] and any relay the same secret. "
            "Then have the sender deliver again what was refused."
        )
        runtime.report(f"signature:{name}", genuine, detail, vital=False, mend=mend)
