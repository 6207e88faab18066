"""The ``[sinks.NAME]`` settings: one class for each ``kind``."""

import re
from base64 import b64decode
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from loopwarden.settings.forge_sink import ForgeSinkSettings
from loopwarden.settings.section import Duration, Place
from loopwarden.settings.sink_section import SinkSection, WebAddress

SECRET_PREFIX = "whsec_"
_DESKTOPS = {"dbus", "glib", "gnome", "kde", "macosx", "qt", "syslog", "windows"}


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
    """Empty if the secret holds no key."""
    text = secret.get_secret_value().removeprefix(SECRET_PREFIX)
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


class AppriseSinkSettings(SinkSection):
    kind: Literal["apprise"]
    """Sends to Slack, mail, ntfy, the desktop or any other service that Apprise knows."""
    url: SecretStr
    """An Apprise URL, such as `ntfys://ntfy.sh/my-topic`."""
    timeout: Duration = 60
    """How long one attempt may take."""

    @property
    def is_local(self) -> bool:
        return self.url.get_secret_value().partition(":")[0].lower() in _DESKTOPS

    @field_validator("url")
    @classmethod
    def _names_a_service(cls, url: SecretStr) -> SecretStr:
        if not re.match(r"[A-Za-z0-9]+://", url.get_secret_value()):
            raise ValueError("it must be an Apprise URL, such as ntfys://ntfy.sh/my-topic")
        return url


class CommandSinkSettings(SinkSection):
    kind: Literal["command"]
    """Runs a command for each message, which it gets on standard input."""
    command: str | tuple[str, ...]
    """A shell line, or a program and its arguments as a list."""
    path: Place = Field(Path(), validate_default=True)
    """The folder in which it runs; by default that of the settings file."""
    format: Literal["json", "text"] = "json"
    """What the command reads: one line of JSON, or the text that a person would see."""

    @field_validator("command", mode="before")
    @classmethod
    def _is_a_command(cls, command: object) -> object:
        words: Any = command if isinstance(command, list | tuple) else [command]
        if not (
            words and all(isinstance(word, str) and "\0" not in word for word in words) and words[0].strip()
        ):
            raise ValueError("it must be a shell line, or a list of a program and its arguments")
        return command


class FileSinkSettings(SinkSection):
    kind: Literal["file"]
    """Appends to a file."""
    path: Place
    """The file. It is opened for each write, so it can be rotated."""
    format: Literal["json", "text"] = "json"
    """JSON Lines, or the text that a person would see."""

    @property
    def is_local(self) -> bool:
        return True


_AnySink = (
    WebhookSinkSettings | AppriseSinkSettings | CommandSinkSettings | FileSinkSettings | ForgeSinkSettings
)
KINDS: dict[str, type[SinkSection]] = {
    get_args(table.model_fields["kind"].annotation)[0]: table for table in get_args(_AnySink)
}


def _keys(table: type[SinkSection]) -> set[str]:
    return {*table.model_fields, *(f"{name}_file" for name in table.secrets())}


def _of_its_kind(values: Any) -> Any:
    """Chosen here, since pydantic would put the kind into the key that an error names."""
    if isinstance(values, SinkSection):
        return values
    if not isinstance(values, dict):
        raise ValueError("it should be a table, as in [sinks.NAME]")
    if (table := KINDS.get(str(values.get("kind")))) is None:
        raise ValueError(f"`kind` must be one of {', '.join(KINDS)}")
    for key in values.keys() - _keys(table):
        if others := [kind for kind, other in KINDS.items() if key in _keys(other)]:
            raise ValueError(f"`{key}` is for a sink of kind {' or '.join(others)}, not {values['kind']}")
    return table.model_validate(values)


SinkSettings = Annotated[_AnySink, Field(discriminator="kind"), BeforeValidator(_of_its_kind)]
