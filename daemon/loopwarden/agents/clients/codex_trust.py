"""Codex's record of the hooks that its user trusts: a hash of each, keyed by its file and position."""

import json
import re
from hashlib import sha256
from pathlib import Path

from loopwarden.agents.setup.draft import Table, WrongShape, drop, value_in
from loopwarden.agents.setup.hooks import all_handlers, is_ours, our_handlers

_STATE = ("hooks", "state")


def record(config: Table, file: Path, hooks: Table) -> None:
    """Trust our hooks. Codex keeps a hash of each trusted hook, keyed by its file and position."""
    for event, group, number, handler in our_handlers(hooks):
        definition = {"event_name": _label(event), "hooks": [{"async": False, **handler}]}
        text = json.dumps(definition, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = f"sha256:{sha256(text.encode()).hexdigest()}"
        keys = (*_STATE, _key(file, event, group, number), "trusted_hash")
        if value_in(config, *keys) != digest:
            put(config, keys, digest)


def forget(config: Table, file: Path, before: Table, after: Table) -> None:
    """Drop the trust in our hooks. The user's hooks then change position, so their trust is moved too."""
    theirs = [_key(file, *place) for *place, handler in all_handlers(before) if not is_ours(handler)]
    now = [_key(file, *place) for *place, _ in all_handlers(after)]
    for *place, _ in our_handlers(before):
        drop(config, *_STATE, _key(file, *place))
    for old, new in zip(theirs, now, strict=True):
        if old != new and isinstance(state := value_in(config, *_STATE, old), dict):
            put(config, (*_STATE, new), dict(state))
            drop(config, *_STATE, old)


def any_disabled(config: Table, file: Path, hooks: Table) -> bool:
    keys = [_key(file, *place) for *place, _ in our_handlers(hooks)]
    return any(value_in(config, *_STATE, key, "enabled") is False for key in keys)


def put(config: Table, keys: tuple[str, ...], value: object) -> None:
    """Set a value. Missing tables are added whole, so that none gets a heading with nothing under it."""
    first, *rest = keys
    if rest and first in config:
        if not isinstance(config[first], dict):
            raise WrongShape(f"`{first}` is not a table")
        return put(config[first], tuple(rest), value)
    for key in reversed(rest):
        value = {key: value}
    config[first] = value
    return None


def _key(file: Path, *place: object) -> str:
    event, group, number = place
    return f"{file}:{_label(str(event))}:{group}:{number}"


def _label(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
