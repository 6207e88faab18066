"""What the settings have to say about a forge's events, however they were found."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.engine.documents import Collection
from loopwarden.engine.publish import JOBS_PREFIX
from loopwarden.engine.runtime import Runtime
from loopwarden.forges.commands import command_in, refusal
from loopwarden.forges.delivery import Context, Found, Lookup, Relabelled
from loopwarden.forges.facts import label_echo
from loopwarden.forges.table import provider_of
from loopwarden.model.events import Comment, Commit, Event, Extend, Resume, Wrong
from loopwarden.model.jobs import Rerun
from loopwarden.model.names import forge_name
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event
from loopwarden.rules.forge.selection import is_agent_author
from loopwarden.settings import Settings
from loopwarden.settings.sinks import ForgeSinkSettings
from loopwarden.store import protocol

_ECHO_SECONDS = 60.0


class Authorise(Struct, tag="authorise"):
    command: Resume | Wrong | Extend


Errand = Authorise | Lookup | Rerun
"""Work that needs the forge's API, and can wait for it."""


def errands_stream(name: str) -> str:
    return f"{JOBS_PREFIX}errands:{name}"


async def send_errand(runtime: Runtime, name: str, errand: Errand) -> None:
    entry = (errands_stream(name), {"errand": msgspec.json.encode(errand)})
    await runtime.store.commit(protocol.Commit(entries=[entry], even_if_full=True))


def context_of(settings: Settings, name: str) -> Context:
    labels = [
        sink.label for sink in settings.sinks.values() if isinstance(sink, ForgeSinkSettings) and sink.label
    ]
    return Context(labels, settings.webhooks[name].token is not None)


def labellings(runtime: Runtime) -> Collection[Relabelled]:
    """The pull requests whose label loopwarden has just changed."""
    return Collection(runtime.store, "labelling", Relabelled, _ECHO_SECONDS)


async def screened(runtime: Runtime, way: str, name: str, found: Iterable[Found]) -> list[Event | Dismissal]:
    """The events for the engine. Errands are stored first, so a crash can repeat one but not lose it."""
    events: list[Event | Dismissal] = []
    for item in found:
        if isinstance(item, Lookup):
            if runtime.settings.webhooks[name].token:
                await send_errand(runtime, name, item)
        elif isinstance(item, Relabelled):
            # The labels are passed on all the same, in case a person has changed another meanwhile.
            if await labellings(runtime).get(item.loop):
                events.append(label_echo(item.loop))
        elif isinstance(item, Dismissal):
            events.append(item)
        else:
            events.append(await _screen(runtime, name, replace(item, source=f"{way}:{name}")))
    return events


async def _screen(runtime: Runtime, name: str, found: Event) -> Event | Dismissal:
    # Read back, so that a forge's values meet the limits that anyone else's do.
    event = parse_event(msgspec.json.encode(_marked(found, runtime.settings, name)))
    return await _heard(runtime, name, event) if isinstance(event, Comment) else event


def _marked(event: Event, settings: Settings, name: str) -> Event:
    bots = settings.webhooks[name].bots
    if isinstance(event, Comment) and _is_among(event.actor, bots):
        return replace(event, bot=True)
    if isinstance(event, Commit):
        own = context_of(settings, name).own_labels
        agent = True if event.author and _is_among(event.author, bots) else event.agent
        return replace(event, agent=agent, labels=[label for label in event.labels if label not in own])
    return event


async def _heard(runtime: Runtime, name: str, comment: Comment) -> Event | Dismissal:
    source, command = runtime.settings.webhooks[name], command_in(comment)
    if command is None or (where := forge_name(comment.loop)) is None:
        return comment
    if comment.bot or is_agent_author(runtime.settings.rules.forge, comment.actor):
        return refusal(comment, f"{comment.actor} is a bot, and only a person may give a command")
    if isinstance(command, Dismissal) or comment.actor.lower() in map(str.lower, source.maintainers):
        return command
    if provider_of(source.provider).names_owners and comment.actor == where.repository.split("/")[-2]:
        return command
    if source.token is None:
        return refusal(
            command, f"{comment.actor} is not among `maintainers`, and there is no `token` to ask with"
        )
    await send_errand(runtime, name, Authorise(command))
    reason = "a command is no feedback; it gets its own outcome once the forge has said who may give it"
    return Dismissal(
        status=Status.IGNORED, reason=reason, id=comment.id, loop=comment.loop, type=comment.type
    )


def _is_among(login: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(login.lower(), pattern.lower().replace("[", "[[]")) for pattern in patterns)
