"""What every ``[sinks.NAME]`` table shares."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from loopwarden.settings.section import Duration, Section

SinkKind = Literal["warn", "stop", "escalate", "resolved", "done", "failure", "feedback", "outcome", "health"]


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
"""A secret, since many services put theirs in the address."""


def _some(values: object) -> object:
    if values in ([], ()):
        raise ValueError("an empty list would send nothing; leave the key out to send everything")
    return [values] if isinstance(values, str) else values


class SinkSection(Section):
    kind: str
    """One of the kinds below."""
    kinds: Annotated[tuple[SinkKind, ...] | None, BeforeValidator(_some)] = None
    """The kinds of notice to send; by default all. `outcome` adds one message for every event."""
    loops: Annotated[tuple[str, ...], BeforeValidator(_some)] = ("*",)
    """Patterns for the loops to send, such as `acme/shop#*`; each is tried on the full and the short name."""
    timeout: Duration = 15
    """How long one attempt may take."""
    retry_for: Duration = 24 * 3600
    """How long a notice is tried before it is set aside for `loopwarden sinks retry`."""

    @property
    def is_local(self) -> bool:
        """Whether the same settings name another destination on another machine."""
        return False
