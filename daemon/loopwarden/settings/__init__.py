"""Loads the settings, and says what is wrong with bad ones.

Flags win over the environment, which wins over the TOML file.
"""

import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from loopwarden.errors import BadSettings
from loopwarden.locations import THRESHOLD_VARIABLES, config_file, read_config, state_dir
from loopwarden.settings.root import Settings
from loopwarden.settings.section import Section, base_folder

__all__ = ["Settings", "load_settings"]

ENV_PREFIX = "LOOPWARDEN_"

Tree = Mapping[str, Any]
Key = Sequence[int | str]


def load_settings(flags: Tree | None = None) -> Settings:
    """Raises BadSettings, naming the file or variable, the key and the cause."""
    file = config_file()
    written = read_config(file) if file else {}
    environment, thresholds, flags = _environment(), _thresholds(), flags or {}
    token = base_folder.set(file.parent if file else None)
    try:
        return Settings.model_validate(_merged(_merged(_merged(written, thresholds), environment), flags))
    except ValidationError as error:

        def origin(key: Key) -> str:
            if _holds(flags, key):
                return "the command line"
            if _holds(environment, key):
                return ENV_PREFIX + "__".join(map(str, key)).upper()
            if _holds(thresholds, key):
                return THRESHOLD_VARIABLES.get(str(key[-1])) or " and ".join(THRESHOLD_VARIABLES.values())
            return str(file or "the environment")

        raise BadSettings(explain(error, Settings, origin)) from None
    finally:
        base_folder.reset(token)


def explain(error: ValidationError, model: type[BaseModel], origin: Callable[[Key], str]) -> str:
    """Returns one line for each fault. No line quotes a value, since it may be a secret."""
    lines = []
    for fault in error.errors():
        key = [part for part in fault["loc"] if part != "[key]"]
        parts = (origin(key), dotted_key(key), describe_error(fault, model))
        lines.append(": ".join(filter(None, parts)))
    return "\n".join(lines)


def _environment() -> dict[str, Any]:
    named = {name.lower().partition("__")[0] for name in os.environ}
    if named.isdisjoint(f"{ENV_PREFIX}{key}".lower() for key in Settings.model_fields):
        return {}
    # Most processes have no such variable, and are spared the time and the memory of this import.
    from loopwarden.settings.environment import read_environment

    values = read_environment(ENV_PREFIX)
    if "state_dir" in values:
        values["state_dir"] = state_dir()
    return values


def _thresholds() -> Tree:
    given = {key: os.environ[name] for key, name in THRESHOLD_VARIABLES.items() if os.environ.get(name)}
    return {"rules": given} if given else {}


def _merged(lower: Tree, upper: Tree) -> dict[str, Any]:
    """``upper`` wins. Its ``x`` also replaces an ``x_file`` of ``lower``, and the other way round."""
    merged = dict(lower)
    for key, value in upper.items():
        below = merged.get(key)
        merged[key] = _merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
        if (other_form := key.removesuffix("_file") if key.endswith("_file") else f"{key}_file") not in upper:
            merged.pop(other_form, None)
    return merged


def _holds(tree: Any, key: Key) -> bool:
    for part in key:
        if not isinstance(tree, Mapping):
            return True
        if part not in tree:
            return False
        tree = tree[part]
    return bool(key)


def dotted_key(key: Key) -> str:
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def describe_error(fault: ErrorDetails, model: type[BaseModel]) -> str:
    if fault["type"] == "extra_forbidden":
        keys = _keys_at(model, fault["loc"][:-1])
        nearest = difflib.get_close_matches(str(fault["loc"][-1]), keys, n=1, cutoff=0)
        return f"unknown key; the nearest is `{nearest[0]}`" if nearest else "unknown key"
    if fault["type"] == "missing":
        return "it is required"
    if fault["type"] == "string_too_short" and not fault["input"]:
        return "it should not be empty"
    if fault["type"] == "list_type" and isinstance(fault["input"], dict):
        return f"it should be a list; write each table as [[{dotted_key(fault['loc'])}]]"
    if fault["type"] == "tuple_type":
        return "it should be a list"
    if fault["type"] in ("model_type", "dict_type"):
        return "it should be a table"
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")


def _keys_at(annotation: Any, key: Key) -> list[str]:
    """The keys that the table at ``key`` accepts."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if key:
            field = annotation.model_fields.get(str(key[0]))
            return _keys_at(field.annotation, key[1:]) if field else []
        return annotation.allowed_keys() if issubclass(annotation, Section) else list(annotation.model_fields)
    rest = key[1:] if get_origin(annotation) in (dict, list, tuple) else key
    return [name for inner in get_args(annotation) for name in _keys_at(inner, rest)]
