"""The base class of every settings table, and the types of value that several tables use."""

import os
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from loopwarden.locations import anchored, decode_text

base_folder: ContextVar[Path | None] = ContextVar("base_folder", default=None)
"""The settings file's folder, while it is being loaded."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*")


def parse_duration(value: object) -> float:
    """Returns seconds, given a number of seconds or text such as ``90s``, ``20m`` or ``1h30m``."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not text or _PART.sub("", text):
        raise ValueError(f"{value!r} is not a duration; write it like 90s, 20m, 1h30m or 7d")
    if "M" in re.split("[hH]", str(value))[0].replace("MS", "").replace("Ms", ""):
        raise ValueError(f"{value!r} could mean months or minutes; write a month as 30d and a minute as 1m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))


def _resolve_path(path: Path) -> Path:
    return anchored(path, base_folder.get() or Path())


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=100 * 365 * 86400)]
"""Seconds."""
PathSetting = Annotated[Path, AfterValidator(_resolve_path)]
"""A path; ``~`` is expanded, and a relative one starts at the settings file."""
PartName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
"""The NAME of a webhook, a schedule or a sink."""
ShellLine = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
"""A command that is not blank and holds no NUL."""


def _as_logins(value: object) -> object:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("it must be a name, or a list of names")
    logins = [name.strip().removeprefix("@") for name in names]
    if not logins or not all(0 < len(each) <= 100 and each.isprintable() for each in logins):
        raise ValueError("give at least one user name or forge login, or leave the key out")
    if any("*" in each for each in logins):
        raise ValueError("it takes names, not patterns; leave the key out to mean everyone")
    return logins


NOT_JSON = object()
"""Marks a list whose environment variable is read as plain text."""
Logins = Annotated[tuple[str, ...], NOT_JSON, BeforeValidator(_as_logins)]
"""One or more names of people."""


class Section(BaseModel):
    """A table. A field's docstring is its entry in the reference; each secret also has a ``*_file`` form."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @classmethod
    def secrets(cls) -> list[str]:
        fields = cls.model_fields.items()
        return [name for name, each in fields if SecretStr in (each.annotation, *get_args(each.annotation))]

    @classmethod
    def allowed_keys(cls) -> list[str]:
        return [*cls.model_fields, *(f"{name}_file" for name in cls.secrets())]

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for name in cls.secrets():
            if (file := values.pop(f"{name}_file", None)) is None:
                continue
            if name in values:
                raise ValueError(f"set `{name}` or `{name}_file`, not both")
            values[name] = _read_secret(f"{name}_file", str(file))
        return values


def _read_secret(key: str, file: str) -> str:
    if "://" in file:  # The error leaves the URL out, since it may hold a password.
        raise ValueError(f"`{key}` takes the name of a file; a URL goes in `{key.removesuffix('_file')}`")
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    path = Path(credentials or "", file)
    try:
        if not (credentials and path.exists()):
            path = _resolve_path(Path(file))
        secret = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise ValueError(f"`{key}`: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"`{key}`: {path} is not text") from None
    if not secret:
        raise ValueError(f"`{key}`: {path} is empty")
    return secret
