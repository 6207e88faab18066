"""Tracks the people of a loop: who owns it, and who has overridden its verdicts."""

from loopwarden.evidence.text import one_line
from loopwarden.model.bounded import remember
from loopwarden.model.events import ANONYMOUS, Commit, Event, Sender, Tick
from loopwarden.model.loop import Override
from loopwarden.model.names import folder_name, forge_name
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.episodes import PERSON_EVENTS
from loopwarden.tracking.forge.context import ForgeContext, shorten
from loopwarden.tracking.forge.selection import is_agent_author

_NAME_BYTES = 100
_MOST_OVERRIDES = 20
_STEERING = frozenset([Tick, *PERSON_EVENTS])
_LOCAL_SENDERS = (Sender.HOOK, Sender.WATCHER, Sender.TRACK, Sender.DRIVER)
"""Only a worktree's own daemon takes their events, so a changed `owner` setting is applied with these."""


def assign(context: RuleContext) -> None:
    """Name the owner of a loop that is not on a forge. Steering a loop does not take it over."""
    loop, event, me = context.loop, context.event, context.policy.me
    if forge_name(loop.name) or (loop.started and type(event) in _STEERING):
        return
    folder = folder_name(loop.name)
    if event.owner.strip():
        loop.owner, loop.owner_given = _as_name(event.owner), True
    elif me and me.has_folder(loop.name) and not loop.owner_given:
        if loop.owner in (None, me.user) or event.sender in _LOCAL_SENDERS:
            loop.owner = me.name
    elif loop.owner is None:
        loop.owner = _as_name(folder.user) if folder else me.name if me and me.is_personal else None


def assign_pull(context: ForgeContext, commit: Commit) -> None:
    """A pull request belongs to its author, or to the person who is assigned to it if a bot wrote it."""
    loop, state, limits = context.loop, context.state, context.limits.forge
    # The actor stands in for a missing author, and the actor of an agent's commit is the agent.
    state.bot |= commit.bot or bool(commit.agent and not commit.author and loop.owner is None)
    if not (state.bot or is_agent_author(limits, state.author)):
        loop.owner = state.author
    elif commit.assignees is not None:
        names = (_as_name(each) for each in commit.assignees if not is_agent_author(limits, each))
        people = [name for name in names if name and name != state.author]
        loop.owner = loop.owner if loop.owner in people else next(iter(people), None)
    elif loop.owner == state.author:
        loop.owner = None


def record_override(context: RuleContext) -> None:
    """Record who lifted a verdict, if this event was a person's command that did."""
    loop, event = context.loop, context.event
    if type(event) not in PERSON_EVENTS or loop.name not in context.before:
        return
    if (lifted := context.standing_before(loop)).rule is None:
        return
    if event.type != "known" and (lifted.rule, lifted.subject) != (loop.standing.rule, loop.standing.subject):
        override = Override(context.now, lifted.rule, event.type, _sender_name(event))
        remember(loop.overrides, [override], _MOST_OVERRIDES)


def _sender_name(event: Event) -> str | None:
    return None if event.actor in ANONYMOUS else shorten(one_line(event.actor, 40), 40)


def _as_name(text: str) -> str | None:
    return shorten(one_line(text, _NAME_BYTES), _NAME_BYTES) or None
