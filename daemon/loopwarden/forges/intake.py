"""Takes in what webhooks and polls report, and prepares it for the engine by the source's settings."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.engine.consumers import feed_engine
from loopwarden.engine.documents import Collection
from loopwarden.engine.intake import Packed
from loopwarden.engine.publish import JOBS_PREFIX
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.comments import CommentCommand, parse_command, refusal
from loopwarden.forges.delivery import LARGE_BYTES
from loopwarden.forges.fetching import fetchers
from loopwarden.forges.providers import provider_of
from loopwarden.forges.renames import moved_home, note_identity, on_forge
from loopwarden.forges.translation import (
    LabelChange,
    Lookup,
    RepositoryIdentity,
    SourceContext,
    Translated,
    label_echo,
)
from loopwarden.forges.verification import BadSignature, note_signature, open_entry
from loopwarden.model.events import Check, Comment, Commit, Event, Reset, Sender
from loopwarden.model.jobs import FetchDiff, FetchLog, Rerun
from loopwarden.model.names import forge_name
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event
from loopwarden.settings import Settings
from loopwarden.settings.sinks import ForgeSinkSettings
from loopwarden.store import protocol
from loopwarden.tracking.forge.selection import is_agent_author

BATCH = 50
"""The webhook stream is read in small batches, since one entry can hold 25 MB."""
_LABEL_ECHO_SECONDS = 60.0


class PermissionCheck(Struct, tag="authorise"):
    """A request to pass a command on if its author has write access."""

    command: CommentCommand


DeferredJob = PermissionCheck | Lookup | Rerun | FetchLog | FetchDiff
"""Work that needs the forge's API and can wait while the forge is down. ``jobs.py`` does it."""


def start(runtime: Runtime) -> None:
    # A person's daemon may share the team's Redis. It has no webhooks, and must not consume the team's.
    if any(source.receives for source in runtime.settings.webhooks.values()):
        read = partial(translate_entry, runtime)
        runtime.spawn("webhooks", partial(feed_engine, runtime.engine, protocol.WEBHOOKS, read, BATCH))


async def translate_entry(runtime: Runtime, entry: protocol.Entry) -> list[Event | Dismissal | Packed]:
    """Verifies and translates one entry of the webhook stream."""
    settings = runtime.settings

    def read() -> tuple[str, list[Translated], RepositoryIdentity | None]:
        name, delivery = open_entry(entry, settings.webhooks)
        provider = provider_of(settings.webhooks[name].provider)
        items, identity = provider.translate(delivery, context_of(settings, name)), None
        with suppress(BadInput):  # An organisation's webhook also sends events that are about no repository.
            identity = provider.identify(delivery) if provider.identify else None
        return name, items, identity

    try:
        is_large = len(entry.fields.get("body", b"")) > LARGE_BYTES
        name, items, identity = await asyncio.to_thread(read) if is_large else read()
    except BadInput as error:
        if isinstance(error, BadSignature):
            note_signature(runtime, error.source, genuine=False)
        return [Dismissal(status=Status.REJECTED, reason=str(error))]
    note_signature(runtime, name, genuine=True)
    if identity:
        items = moved_home(items, await note_identity(runtime, name, identity))
    return await prepare_events(runtime, Sender.WEBHOOK, name, items)


async def prepare_events(
    runtime: Runtime, sender: Sender, name: str, items: Iterable[Translated]
) -> list[Event | Dismissal | Packed]:
    """Deferred jobs are stored before the events are, so a crash can repeat a job but cannot lose it."""
    events: list[Event | Dismissal | Packed] = []
    fetcher = fetchers(runtime).get(name)
    for item in items:
        if isinstance(item, Lookup):
            if runtime.settings.webhooks[name].has_credentials:
                await defer(runtime, name, item)
        elif isinstance(item, LabelChange):
            # The head event that follows still counts, in case a person changed another label meanwhile.
            if await own_label_changes(runtime).get(item.loop):
                events.append(label_echo(item.loop))
        elif isinstance(item, Dismissal):
            events.append(item)
        else:
            item = _apply_settings(replace(item, source=f"{sender}:{name}"), runtime.settings, name)
            # Parsing the event again holds a forge's values to the same limits as anyone else's.
            event = parse_event(msgspec.json.encode(item))
            if fetcher and isinstance(event, Check):
                fetcher.note(event)
            elif fetcher and isinstance(event, Commit):
                events += await fetcher.logs_before(event)
            events.append(await _read_comment(runtime, name, event) if isinstance(event, Comment) else event)
    return events


def deferred_stream(name: str) -> str:
    return f"{JOBS_PREFIX}errands:{name}"


async def defer(runtime: Runtime, name: str, job: DeferredJob) -> None:
    entry = (deferred_stream(name), {"errand": msgspec.json.encode(job)})
    await runtime.store.commit(protocol.Transaction(entries=[entry], even_if_full=True))


def context_of(settings: Settings, name: str) -> SourceContext:
    sinks = settings.sinks.values()
    labels = [sink.label for sink in sinks if isinstance(sink, ForgeSinkSettings) and sink.label]
    return SourceContext(labels, settings.webhooks[name].has_credentials)


def own_label_changes(runtime: Runtime) -> Collection[LabelChange]:
    """The pull requests whose label loopwarden has just changed."""
    return Collection(runtime.store, "labelling", LabelChange, _LABEL_ECHO_SECONDS)


def _apply_settings(event: Event, settings: Settings, name: str) -> Event:
    """Marks the logins in ``bots`` as bots, and hides loopwarden's own labels from the rules."""
    bots = settings.webhooks[name].bots
    if isinstance(event, Comment) and _matches_any(event.actor, bots):
        return replace(event, bot=True)
    if isinstance(event, Commit):
        own = context_of(settings, name).own_labels
        agent = True if event.author and _matches_any(event.author, bots) else event.agent
        return replace(event, agent=agent, labels=[label for label in event.labels if label not in own])
    return event


async def _read_comment(runtime: Runtime, name: str, comment: Comment) -> Event | Dismissal:
    """Returns an ordinary comment unchanged, and a command only if its author may give one."""
    source, command, author = runtime.settings.webhooks[name], parse_command(comment), comment.actor
    if command is None or forge_name(comment.loop) is None:
        return comment
    is_bot = comment.bot or is_agent_author(runtime.settings.rules.forge, author)
    if isinstance(command, Dismissal):
        return command
    if isinstance(command, Reset) and (is_bot or await _is_by_the_author(runtime, command)):
        return command
    if is_bot:
        return refusal(command, f"{author} is a bot, and only a person may give `{command.type}`")
    if author.lower() in map(str.lower, source.maintainers):
        return command
    where = await on_forge(runtime, comment.loop)
    if provider_of(source.provider).owner_is_login and author == where.repository.split("/")[-2]:
        return command
    if not source.has_credentials:
        return refusal(command, f"{author} is not among `maintainers`, and there is no `token` to ask with")
    await defer(runtime, name, PermissionCheck(command))
    reason = "a command is no feedback; it gets its own outcome once the forge has said who may give it"
    return Dismissal(
        status=Status.IGNORED, reason=reason, id=comment.id, loop=comment.loop, type=comment.type
    )


async def _is_by_the_author(runtime: Runtime, command: CommentCommand) -> bool:
    loop = await runtime.reader.loop(command.loop)
    return bool(loop and loop.forge and loop.forge.author == command.actor)


def _matches_any(login: str, patterns: Iterable[str]) -> bool:
    # A bracket is literal here, as in `dependabot[bot]`.
    return any(fnmatchcase(login.lower(), pattern.lower().replace("[", "[[]")) for pattern in patterns)
