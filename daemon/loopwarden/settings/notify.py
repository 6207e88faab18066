"""The ``[notify]`` settings."""

from typing import Annotated

from pydantic import AfterValidator, NonNegativeInt, SecretStr

from loopwarden.settings.section import Duration, Section
from loopwarden.settings.sink_section import check_web_address


class NotifySettings(Section):
    remind_after: Duration = 3600
    """How long an escalation may stand before it is repeated."""
    reminders: NonNegativeInt = 3
    """How often one escalation is repeated; 0 is never."""
    health_after: Duration = 120
    """How long a part of the daemon may fail before a `health` notice says so."""
    heartbeat_url: Annotated[SecretStr | None, AfterValidator(check_web_address)] = None
    """Fetched while the daemon works, for a monitor that raises the alarm when the calls stop."""
    heartbeat_every: Duration = 60
    """The time between heartbeats."""
    first_retry: Duration = 1
    """The pause after a sink's first failed attempt. It doubles with each further one."""
    longest_retry: Duration = 300
    """The longest of those pauses."""
    forget_after: Duration = 7 * 86400
    """How long notices are held for the sinks of another daemon that has stopped running."""
