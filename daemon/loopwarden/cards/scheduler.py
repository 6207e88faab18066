"""Fires one approved card from the daemon: its trigger queues wakes, and each wake gets one run in turn.

The run is a process of its own, so git and agents hold up nothing in the daemon. On a shared Redis, every
daemon that has the approval queues the same wakes, and a ``WakeClaim`` decides which of them runs each one.
"""

import asyncio
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from loopwarden import locations
from loopwarden.cards.card import Trigger
from loopwarden.cards.claims import WakeClaim, shared_names
from loopwarden.cards.files import Approval, Approvals, CardBusy, CardFile, parse_card, read_card
from loopwarden.cards.holds import SharedCards
from loopwarden.cards.state import ANSWER, WAKE_VARIABLE, Wake, WakeQueue, read_or_set_aside, write_json
from loopwarden.driver.model import RUN_EXIT_CODES
from loopwarden.engine.inbox import Inbox, InboxItem, item_id
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, Unreachable
from loopwarden.evidence.quoting import last_words
from loopwarden.model.names import forge_name, short
from loopwarden.model.notices import Kind, Notice
from loopwarden.sources.recurrence import Recurrence
from loopwarden.store.protocol import split_id
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.contents import digest_of
from loopwarden.workspace.git import fields, git, gitignore_spec, query
from loopwarden.workspace.places import Places, printable_name

_POLL_SECONDS = 3.0
_INTERRUPTED = 130
_NOTICE_KINDS = {"red-check": Kind.FAILURE, "review": Kind.FEEDBACK}
_SETTLE_MILLISECONDS = 500
_FIRST_SCAN_MILLISECONDS = 1000


class CardScheduler:
    """``obstacle``, ``run`` and ``cut_short`` make this the ``Routine`` of a card that has a timetable."""

    def __init__(self, runtime: Runtime, approval: Approval) -> None:
        self._runtime = runtime
        self._approval = approval
        self._path = approval.path
        self._approvals = Approvals(runtime.settings.state_dir)
        self._folder = self._approvals.folder(approval.path)
        self._wakes = WakeQueue(self._folder, self._note_damage)
        self._inbox = Inbox(runtime.store)
        self._woken = asyncio.Event()
        self._suspended: bool | None = None
        self._damage: list[str] = []

    async def serve(self) -> None:
        trigger = parse_card(self._approval.text, self._path).trigger
        loops = [self._run_wakes(trigger)]
        if timetable := trigger.timetable():
            # The name holds the user and the machine, so only daemons with the same folder share firings.
            place = Places().locate(self._path).loop.partition(":")[0]
            loops.append(Recurrence(self._runtime, f"card:{place}:{self._path}", timetable, self).keep_time())
        elif trigger.on == "file":
            loops.append(self._follow_files(trigger))
        elif trigger.on:
            loops.append(self._follow_notices(trigger, trigger.on))
        tasks = [asyncio.create_task(each) for each in loops]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def obstacle(self) -> str | None:
        try:
            self._approvals.require(self._path)
        except BadInput as error:
            return str(error)
        return None

    async def run(self, due: float) -> str:
        self._wake(Wake(cause="time", time=due))
        return "fired"

    async def cut_short(self, due: float) -> None:
        """There is nothing to report, because firing only queues a wake, which outlasts the daemon."""

    def _wake(self, wake: Wake) -> None:
        self._wakes.add(wake)
        self._woken.set()

    async def _follow_notices(self, trigger: Trigger, cause: str) -> None:
        """Reads every notice since the approval, including those that came while no daemon ran."""
        cursor, reader = self._folder / "notices.json", self._runtime.reader
        remedy = "The notices since the approval are read again, so the card may run once more for each loop."
        after = read_or_set_aside(cursor, str, self._note_damage, remedy, split_id)
        since = after or f"{int(self._approval.time * 1000)}-0"
        async for position, notice in reader.notices_after(since, follow=True):
            if notice.kind is not _NOTICE_KINDS[cause] or not _matches(trigger, self._path, notice):
                continue
            # The rules limit a pull request's rounds. Once they halt it, no further agent is sent.
            if not ((loop := await reader.loop(notice.loop)) and loop.standing.verdict.halts):
                text = "\n".join([f"{short(notice.loop)}: {notice.summary}", *notice.evidence])
                branch, sha, url = notice.branch or "", notice.sha or "", notice.url or ""
                milliseconds, sequence = split_id(position)
                about = {"loop": notice.loop, "branch": branch, "sha": sha, "url": url}
                self._wake(Wake(cause=cause, time=milliseconds / 1e3 + sequence / 1e6, text=text, **about))
            write_json(cursor, position)

    async def _follow_files(self, trigger: Trigger) -> None:
        """The watcher only says when to compare contents, so a change while no daemon ran counts too."""
        from watchfiles import awatch

        root, spec = Places().locate(self._path).root, gitignore_spec(trigger.paths)

        def matters(_change: object, path: str) -> bool:
            inside = path.removeprefix(f"{root}/")
            return not inside.startswith(".git/") and spec.match_file(inside)

        stored, scanned = self._folder / "files.json", False
        remedy = "Every file that the card watches counts as changed, once."
        async for changes in awatch(
            root,
            watch_filter=matters,
            step=_SETTLE_MILLISECONDS,
            rust_timeout=_FIRST_SCAN_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if scanned and not changes:
                continue
            scanned, old = True, read_or_set_aside(stored, dict[str, str], self._note_damage, remedy) or {}
            new = await asyncio.to_thread(_file_digests, root, spec)
            if changed := sorted(name for name in old.keys() | new if old.get(name) != new.get(name)):
                commit = await asyncio.to_thread(
                    query, root, "log", "-1", "--format=%H", "--", *changed[:200]
                )
                change = item_id(commit, sorted(new.items()))
                text = "\n".join(["These files changed:", *changed[:200]])
                self._wake(Wake(cause="file", text=text, change=change))
                write_json(stored, new)

    async def _run_wakes(self, trigger: Trigger) -> None:
        while True:
            self._woken.clear()
            if answered := await self._inbox.new_answer(self._folder.name):
                self._wakes.add(Wake(cause=ANSWER))
                await self._inbox.acknowledge(self._folder.name, answered)
            if trigger.kind == "self-paced" and not self._wakes.take() and self._wakes.due() <= time.time():
                self._wakes.add(Wake(cause="self-paced"))
                # The fallback is set before the run, in case the run hangs or names no time.
                self._wakes.set_due(time.time() + trigger.fallback)
            wake = self._wakes.take()
            while self._damage:
                message = self._damage.pop(0)
                await self._notify(
                    self._daily_id(message), "had a damaged file, and goes on without it", message
                )
            obstacle = self.obstacle() if wake or trigger.kind != "manual" else None
            await self._report_suspension(obstacle)
            await SharedCards(self._runtime).share(self._approval)
            if obstacle or wake is None or not await self._claim_and_run(wake):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _POLL_SECONDS)

    def _note_damage(self, message: str) -> None:
        self._damage.append(message)
        self._woken.set()

    async def _report_suspension(self, obstacle: str | None) -> None:
        """A card that has changed or gone stops firing. The inbox says so, or nobody would notice."""
        if bool(obstacle) is self._suspended:
            return
        self._runtime.report(f"card:{self._path}", obstacle is None, obstacle or "", vital=False)
        identifier = suspension_id(self._path, self._approval.time)
        if obstacle:
            await self._notify(identifier, "is no longer fired", obstacle)
        else:
            await self._inbox.withdraw(identifier)
        self._suspended = bool(obstacle)

    async def _claim_and_run(self, wake: Wake) -> bool:
        """Returns False if the wake must be tried again."""
        runtime, file = self._runtime, None
        with suppress(BadInput):
            file = read_card(self._path)
        if file and file.is_running():
            return False
        if file and runtime.settings.redis.url and wake.cause != ANSWER:
            names = await asyncio.to_thread(shared_names, file, wake)
            claim = WakeClaim(runtime.store, f"{runtime.site} {file.key}", names, wake)
            over = await self._run_claimed(claim) if await claim.take() else self._give_way(claim, file, wake)
        else:
            over = await self._run_card() is not None
        if over:
            self._wakes.finish()
        return over

    async def _run_claimed(self, claim: WakeClaim) -> bool:
        """Ends the run if another daemon takes the claim over, as it does while this machine sleeps."""
        running = asyncio.create_task(self._run_card())
        renewing = asyncio.create_task(claim.renew_until_lost())
        try:
            await asyncio.wait([running, renewing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            renewing.cancel()
            await asyncio.wait([running, renewing])
        if running.cancelled() or (ran := running.result()) is None:
            return False
        await claim.end(ran, self._wakes.due())
        return True

    def _give_way(self, claim: WakeClaim, file: CardFile, wake: Wake) -> bool:
        """Returns True once another daemon has run the wake. Until then it is kept, in case that one dies."""
        if claim.served_elsewhere is None:
            return False
        if wake.cause == "self-paced":
            self._wakes.set_due(claim.served_elsewhere + 0.001)
        # If a run for this wake was cut short here, the next start must not carry on with it.
        with suppress(BadInput, CardBusy), file.locked():
            state = file.load_state()
            if state.attempt and state.attempt.wake == wake and not file.card.has_list:
                state.attempt, state.summary = None, "another daemon took over its last run"
                write_json(file.state_file, state)
        return True

    async def _run_card(self) -> bool | None:
        """Returns whether the card could run for the current wake, or None if it was interrupted."""
        variables = {
            "LOOPWARDEN_STATE_DIR": str(self._runtime.settings.state_dir),
            "LOOPWARDEN_AUTOSTART": "false",
            WAKE_VARIABLE: str(self._wakes.current),
        }
        command = [*locations.program(), "run", str(self._path)]
        ran = await run_command(command, cwd=self._path.parent, timeout=None, env=variables)
        with suppress(OSError):
            (self._folder / "last-run.log").write_text(ran.output)
        if ran.exit_code in (Unreachable.exit_code, _INTERRUPTED):
            return None
        if ran.exit_code not in RUN_EXIT_CODES.values():
            if self.obstacle():  # The card changed as it started. Its wake is kept, and the change reported.
                return None
            cause = last_words(ran.output, 2000) or f"it ended with {ran.exit_code}"
            await self._notify(self._daily_id(), "was fired, and could not run", cause)
        return ran.exit_code in RUN_EXIT_CODES.values()

    def _daily_id(self, *subject: str) -> str:
        """An inbox id that changes each day, so a lasting fault is reported once a day."""
        return item_id(self._path, self._approval.time, time.time() // 86400, *subject)

    async def _notify(self, identifier: str, what: str, cause: str) -> None:
        loop, summary = f"card:{self._approval.name}", f"the card {self._approval.name} {what}"
        item = InboxItem(id=identifier, kind="follow-up", loop=loop, summary=summary, evidence=[cause])
        await self._inbox.add(item)


def suspension_id(path: Path, approved: float) -> str:
    """The id of the inbox item that says that a card is no longer fired."""
    return item_id(path, approved)


def reset_triggers(card: Path, trigger: Trigger, folder: Path) -> None:
    """Called on approval, so only later events fire the card, and a self-paced card starts at once."""
    for name in ("notices.json", "pace.json"):
        (folder / name).unlink(missing_ok=True)
    if trigger.on == "file":
        digests = _file_digests(Places().locate(card).root, gitignore_spec(trigger.paths))
        write_json(folder / "files.json", digests)


def _matches(trigger: Trigger, card: Path, notice: Notice) -> bool:
    if trigger.branches and not any(fnmatchcase(notice.branch or "", each) for each in trigger.branches):
        return False
    if trigger.loops:
        names = (notice.loop, short(notice.loop))
        return any(fnmatchcase(name, each) for name in names for each in trigger.loops)
    parts, remotes = forge_name(notice.loop), map(str.lower, Places().locate(card).repositories())
    return parts is not None and parts.number is not None and parts.repository.lower() in remotes


def _file_digests(root: Path, spec: GitIgnoreSpec) -> dict[str, str]:
    names = fields(git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
    digests = {name: digest_of(root / name) for name in names if spec.match_file(name)}
    return {printable_name(name): digest for name, digest in digests.items() if digest}
