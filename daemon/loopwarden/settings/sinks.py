"""The ``[sinks.NAME]`` settings: one class for each ``kind``."""

import re
from base64 import b64decode
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator

from loopwarden.model.names import short
from loopwarden.settings.section import Duration, Logins, PathSetting, Section

MessageKind = Literal[
    "warn", "stop", "escalate", "resolved", "done", "failure", "feedback", "outcome", "health"
]
SECRET_PREFIX = "whsec_"
_DESKTOPS = {"dbus", "glib", "gnome", "kde", "macosx", "qt", "syslog", "windows"}


def check_web_address(address: SecretStr | None) -> SecretStr | None:
    if address is not None:
        try:
            url = urlsplit(address.get_secret_value())
            usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("it must be an address that starts with http:// or https://")
    return address


WebAddress = Annotated[SecretStr, AfterValidator(check_web_address)]
"""The address is treated as a secret, because many services put a token in it."""


def _non_empty_list(values: object) -> object:
    if values in ([], ()):
        raise ValueError("an empty list would send nothing; leave the key out to send everything")
    return [values] if isinstance(values, str) else values


class SinkSection(Section):
    notifies_a_person: ClassVar[bool] = True
    """False for a destination that nobody watches for every loop, such as a file or a pull request."""

    kind: str
    """One of the kinds below."""
    kinds: Annotated[tuple[MessageKind, ...] | None, BeforeValidator(_non_empty_list)] = None
    """The kinds of notice to send, by default all. `outcome` adds every event's outcome."""
    loops: Annotated[tuple[str, ...], BeforeValidator(_non_empty_list)] = ("*",)
    """Patterns for the loops' full or short names, such as `acme/shop#*`."""
    owners: Logins = ()
    """If set, only these people's notices are sent."""
    timeout: Duration = 15
    """How long one attempt may take."""
    retry_for: Duration = 24 * 3600
    """How long a notice is tried before it is set aside."""

    @property
    def is_local(self) -> bool:
        """True if the same settings mean a different destination on each machine, as a path does."""
        return False


def passes_filters(kind: str | None, loop: str, kinds: Sequence[str] | None, loops: Sequence[str]) -> bool:
    """True if a sink with these ``kinds`` and ``loops`` takes the notice. An outcome has no ``kind`` here."""
    if kind is not None and kinds is not None and kind not in kinds:
        return False
    return any(name == each or fnmatchcase(name, each) for name in (loop, short(loop)) for each in loops)


class WebhookSinkSettings(SinkSection):
    kind: Literal["webhook"]
    """POSTs JSON, signed as Standard Webhooks describes."""
    url: WebAddress
    """Where to POST."""
    secret: SecretStr | None = None
    """`whsec_` and a base64 key. Without it, messages are not signed."""

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None and not signing_key(secret):
            raise ValueError("it must be whsec_ and then base64; try `echo whsec_$(openssl rand -base64 32)`")
        return secret


def signing_key(secret: SecretStr) -> bytes:
    """Returns no bytes if the secret holds no valid key."""
    text = secret.get_secret_value().removeprefix(SECRET_PREFIX)
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


class AppriseSinkSettings(SinkSection):
    kind: Literal["apprise"]
    """Sends to any service that Apprise knows."""
    url: SecretStr
    """An Apprise URL, such as `ntfys://ntfy.example.com/loops`."""
    timeout: Duration = 60
    """How long one attempt may take."""

    @property
    def is_local(self) -> bool:
        return self.url.get_secret_value().partition(":")[0].lower() in _DESKTOPS

    @field_validator("url")
    @classmethod
    def _names_a_service(cls, url: SecretStr) -> SecretStr:
        if not re.match(r"[A-Za-z0-9]+://", url.get_secret_value()):
            raise ValueError("it must be an Apprise URL, such as ntfys://ntfy.example.com/loops")
        return url


class CommandSinkSettings(SinkSection):
    kind: Literal["command"]
    """Runs a command, with the message on standard input."""
    command: str | tuple[str, ...]
    """A shell line, or a program and its arguments as a list."""
    path: PathSetting = Field(Path(), validate_default=True)
    """The folder in which it runs."""
    format: Literal["json", "text"] = "json"
    """One line of JSON, or readable `text`."""

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_command(cls, command: object) -> object:
        words: Any = command if isinstance(command, list | tuple) else [command]
        is_text = all(isinstance(word, str) and "\0" not in word for word in words)
        if not (words and is_text and words[0].strip()):
            raise ValueError("it must be a shell line, or a list of a program and its arguments")
        return command


class FileSinkSettings(SinkSection):
    notifies_a_person = False

    kind: Literal["file"]
    """Appends to a file."""
    path: PathSetting
    """The file, which may be rotated."""
    format: Literal["json", "text"] = "json"
    """JSON Lines, or readable `text`."""

    @property
    def is_local(self) -> bool:
        return True


class ForgeSinkSettings(SinkSection):
    notifies_a_person = False

    kind: Literal["forge"]
    """Writes to the pull request, with its webhook's token or App."""
    comment: bool = True
    """Keep one comment up to date."""
    status: bool = True
    """Set the `loopwarden` commit status, which fails during a stop or an escalation."""
    label: str | None = Field(None, pattern=r"^[^,\s]([^,\n]{0,48}[^,\s])?$")
    """A label to set during a stop or an escalation."""
    timeout: Duration = 60
    """How long one attempt may take."""


# To add a kind, list its class here and write `sinks/KIND.py`. The classes cannot live in those files,
# because every command that reads the settings would then import the engine and aiohttp.
_AnySink = (
    WebhookSinkSettings | AppriseSinkSettings | CommandSinkSettings | FileSinkSettings | ForgeSinkSettings
)
KINDS: dict[str, type[SinkSection]] = {
    get_args(table.model_fields["kind"].annotation)[0]: table for table in get_args(_AnySink)
}


def _validate_by_kind(values: Any) -> Any:
    """Picks the class by hand, because pydantic would add the kind to the key that an error names."""
    if isinstance(values, SinkSection):
        return values
    if not isinstance(values, dict):
        raise ValueError("it should be a table, as in [sinks.NAME]")
    if (table := KINDS.get(str(values.get("kind")))) is None:
        raise ValueError(f"`kind` must be one of {', '.join(KINDS)}")
    for key in values.keys() - table.allowed_keys():
        if others := [kind for kind, other in KINDS.items() if key in other.allowed_keys()]:
            raise ValueError(f"`{key}` is for a sink of kind {' or '.join(others)}, not {values['kind']}")
    return table.model_validate(values)


SinkSettings = Annotated[_AnySink, Field(discriminator="kind"), BeforeValidator(_validate_by_kind)]
