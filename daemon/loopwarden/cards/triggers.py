"""The events that fire a card: a red check, a review, a changed file."""

import asyncio
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from loopwarden.cards.approvals import Approval
from loopwarden.cards.card import Trigger
from loopwarden.cards.documents import Tell, read_or_set_aside, write_json
from loopwarden.cards.wakes import Wake
from loopwarden.engine.runtime import Runtime
from loopwarden.model.names import forge_name, short
from loopwarden.model.notices import Kind, Notice
from loopwarden.store.protocol import split_id
from loopwarden.workspace.contents import digest_of
from loopwarden.workspace.git import fields, git, gitignore_spec
from loopwarden.workspace.places import Places, printable_name

_KINDS = {"red-check": Kind.FAILURE, "review": Kind.FEEDBACK}
_SETTLE_MILLISECONDS = 500
_FIRST_LOOK_MILLISECONDS = 1000


async def follow_notices(
    runtime: Runtime,
    approval: Approval,
    trigger: Trigger,
    folder: Path,
    wake: Callable[[Wake], None],
    tell: Tell,
) -> None:
    """From the approval on, also through what came while no daemon ran."""
    cursor = folder / "notices.json"
    remedy = "The notices since the approval are read again, so the card may run once more for each loop."
    after = read_or_set_aside(cursor, str, tell, remedy, split_id) or f"{int(approval.time * 1000)}-0"
    async for place, notice in runtime.archive.notices_after(after, follow=True):
        if notice.kind is not _KINDS[trigger.on or ""] or not _concerns(trigger, approval.path, notice):
            continue
        # The rules bound a pull request's rounds. Once they call a halt, no further agent is sent.
        if not ((loop := await runtime.archive.loop(notice.loop)) and loop.standing.verdict.halts):
            wake(_wake_for(trigger, notice))
        write_json(cursor, place)


def _concerns(trigger: Trigger, card: Path, notice: Notice) -> bool:
    if trigger.branches and not any(fnmatchcase(notice.branch or "", each) for each in trigger.branches):
        return False
    if trigger.loops:
        return any(
            fnmatchcase(name, each) for name in (notice.loop, short(notice.loop)) for each in trigger.loops
        )
    parts, remotes = forge_name(notice.loop), map(str.lower, Places().locate(card).repositories())
    return parts is not None and parts.number is not None and parts.repository.lower() in remotes


def _wake_for(trigger: Trigger, notice: Notice) -> Wake:
    return Wake(
        cause=trigger.on or "",
        text="\n".join([f"{short(notice.loop)}: {notice.summary}", *notice.evidence]),
        loop=notice.loop,
        branch=notice.branch or "",
        sha=notice.sha or "",
        url=notice.url or "",
    )


async def follow_files(
    card: Path, trigger: Trigger, folder: Path, wake: Callable[[Wake], None], tell: Tell
) -> None:
    """The watcher only says when to look. Contents decide, so a change while no daemon ran counts too."""
    from watchfiles import awatch

    root, spec = Places().locate(card).root, gitignore_spec(trigger.paths)

    def matters(_change: object, path: str) -> bool:
        inside = path.removeprefix(f"{root}/")
        return not inside.startswith(".git/") and spec.match_file(inside)

    looked = False
    async for changes in awatch(
        root,
        watch_filter=matters,
        step=_SETTLE_MILLISECONDS,
        rust_timeout=_FIRST_LOOK_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        if looked and not changes:
            continue
        remedy = "Every file that the card watches counts as changed, once."
        looked, before = True, read_or_set_aside(folder / "files.json", dict[str, str], tell, remedy) or {}
        after = await asyncio.to_thread(_contents, root, spec)
        if changed := sorted(name for name in before.keys() | after if before.get(name) != after.get(name)):
            wake(Wake(cause="file", text="\n".join(["These files changed:", *changed[:200]])))
            write_json(folder / "files.json", after)


def arm(card: Path, trigger: Trigger, folder: Path) -> None:
    """At an approval: only what happens from now on fires the card, and a self-paced one starts at once."""
    for name in ("notices.json", "pace.json"):
        (folder / name).unlink(missing_ok=True)
    if trigger.on == "file":
        contents = _contents(Places().locate(card).root, gitignore_spec(trigger.paths))
        write_json(folder / "files.json", contents)


def _contents(root: Path, spec: GitIgnoreSpec) -> dict[str, str]:
    names = fields(git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
    digests = {name: digest_of(root / name) for name in names if spec.match_file(name)}
    return {printable_name(name): digest for name, digest in digests.items() if digest}
