"""The ``[agents]`` settings."""

from pydantic import NonNegativeInt

from loopwarden.settings.section import Duration, Section


class AgentSettings(Section):
    fail_closed: bool = False
    """Deny an agent everything but its reading tools while the daemon cannot answer."""
    max_refusals: NonNegativeInt = 3
    """How often, for one prompt, an unfounded "done" is sent back to the agent."""
    take_within: Duration = 15 * 60.0
    """How long a notice from CI or a schedule waits for its agent before it goes to a person."""
    expect_for: Duration = 12 * 3600.0
    """How long after its last hook an agent is still expected to take its branch's notices."""
    wake: bool = True
    """Wake an idle interactive agent for such a notice, where its client allows."""
    interrupt: bool = False
    """On an escalation, send SIGINT to a scripted run of a client that hooks cannot halt (`codex exec`)."""
