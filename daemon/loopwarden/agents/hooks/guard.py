"""Handles one hook call: finds its session, has its events judged, and encodes the reply."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from zlib import crc32

from loopwarden.agents.calls import Action, HookCall, HookProcess, Moment, Reply, ToolUse
from loopwarden.agents.clients.base import PROBE_KEY, AgentClient
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.hooks import events, tool_events
from loopwarden.agents.hooks.protection import Protection
from loopwarden.agents.hooks.replies import Judgement, Replies
from loopwarden.agents.mailbox import Mailbox
from loopwarden.agents.sessions import HookContext, Session, Sessions
from loopwarden.engine.large_text import LARGE_JSON
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.shell import effects_of
from loopwarden.model.bounded import touch
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.workspace.places import Places
from loopwarden.workspace.tracked_files import TrackedFiles
from loopwarden.workspace.versions import Versions

_MAX_PAYLOADS = 32
_MAX_WORKTREES = 16
_PAUSED = "loopwarden is paused, so nothing will stop this agent. `loopwarden unpause` ends the pause."


class Guard:
    def __init__(self, runtime: Runtime, sessions: Sessions, mailbox: Mailbox) -> None:
        self._runtime = runtime
        self._sessions = sessions
        self._replies = Replies(runtime, sessions, mailbox)
        self._protection = Protection(runtime.settings.state_dir)
        self._tracked = TrackedFiles()
        self.heard_large: dict[int, bool] = {}
        """Whether each of the latest large payloads is recorded yet, by its checksum.

        Their hooks give up, and leave copies in the spool.
        """
        self._under_way: dict[int, asyncio.Event] = {}

    async def answer(
        self,
        client: AgentClient,
        payload: bytes,
        caller: HookProcess,
        listening: Callable[[], bool] = lambda: True,
    ) -> bytes:
        """Return the reply to a payload. ``listening`` is true while the hook still waits for it."""
        if client.is_from_another_client(fields := LooseJson.parse(payload)):
            return client.silence(fields)
        if (call := client.read(fields)) is None:
            reason = f"a payload from {client.title} that loopwarden does not know"
            probe = fields.text(PROBE_KEY)[:64]
            await self._runtime.engine.submit(Dismissal(status=Status.IGNORED, reason=reason, id=probe))
            return client.silence()
        session = await self._sessions.get(client.name, call.session)
        checksum = caller.missed.checksum if caller.missed else 0
        is_large = len(payload) > LARGE_JSON
        checksum = checksum or (await asyncio.to_thread(crc32, payload) if is_large else crc32(payload))
        if caller.missed and (first := self._under_way.get(checksum)):
            await first.wait()  # The spool's copy is all that is left if the daemon ends before then.
        if _is_duplicate(session, checksum, caller, listening()):
            return client.silence()
        with self._recording(session, checksum, is_large):
            return await self._answer_call(client, call, caller, session, listening)

    @contextmanager
    def _recording(self, session: Session, checksum: int, is_large: bool) -> Iterator[None]:
        """A call that is interrupted counts as never heard, so that its copy in the spool is recorded."""
        self._under_way[checksum] = ended = asyncio.Event()
        if is_large:
            touch(self.heard_large, checksum, False, _MAX_PAYLOADS)
        try:
            yield
        except asyncio.CancelledError:
            session.origins.pop(checksum, None)
            self.heard_large.pop(checksum, None)
            raise
        finally:
            if checksum in self.heard_large:
                self.heard_large[checksum] = True
            self._under_way.pop(checksum, None)
            ended.set()

    async def _answer_call(
        self,
        client: AgentClient,
        call: HookCall,
        caller: HookProcess,
        session: Session,
        listening: Callable[[], bool],
    ) -> bytes:
        places, versions = self._runtime.component(Places), self._runtime.component(Versions)
        # Outside git, the session's first folder stays its worktree when the agent enters a subfolder.
        home = places.locate(Path(call.folder, "-"), Path(session.record.root or call.folder))
        hook = HookContext(client, call, caller, session, places, versions, home, listening, self._is_capped)
        self._update_session(hook)
        await events.wait_for_transcript(hook)
        events.follow_turns(hook)
        reply = await self._respond(hook)
        if not call.subagent:
            is_idle = call.moment in (Moment.FINISH, Moment.TURN_END) and reply.action is not Action.DENY
            session.idle = is_idle or (session.idle and call.moment is Moment.START)
        if reply.action is Action.HALT and not client.can_halt and self._runtime.settings.agents.interrupt:
            await asyncio.to_thread(_interrupt, client, caller)
        if reply.for_person and call.moment is Moment.FINISH and not hook.named_loop:
            await asyncio.to_thread(client.print_on_terminal, caller, reply.for_person, call.folder)
        return client.encode(call, reply)

    def _is_capped(self, loop: str) -> bool:
        limits = self._runtime.engine.limits_for(loop)
        return bool(limits.max_tokens or limits.max_cost)

    def _update_session(self, hook: HookContext) -> None:
        call, session, missed = hook.call, hook.session, hook.caller.missed
        session.ended = call.moment is Moment.END
        session.record.child |= call.child
        session.asks_permission |= call.asks_permission
        session.may_be_blocked |= session.record.loop != hook.home_loop
        if last := session.worked_in:  # Its branch may have changed since, or it may be gone.
            session.worked_in = None if last.root == hook.home.root else hook.location_of(last.root)
        _note_new_branches(hook)
        self._sessions.note_activity(session, hook.home, hook.home_loop, missed.time if missed else None)
        events.follow_transcript(hook)
        session.timers = session.timers if call.timers is None else call.timers

    async def _respond(self, hook: HookContext) -> Reply:
        call, session, engine = hook.call, hook.session, self._runtime.engine
        await self._submit(hook, events.plan_rejection(hook))
        if call.moment is Moment.BEFORE:
            return await self._before(hook, call.tools[0])
        if call.moment is Moment.MESSAGE:
            hook.transcript.final_message = call.text or ""
            return Reply()
        if call.moment is Moment.DRAFT:
            judgement = await self._preview(events.claims(hook))
        else:
            if call.moment is Moment.PROMPT and events.is_instruction(hook):
                await asyncio.to_thread(_detect_person, hook)
            judgement = await self._submit(hook, await events.events_of(hook))
        reply = await self._replies.to(hook, judgement)
        if call.moment is Moment.FINISH:
            session.draft, session.draft_refused = None, False
        if call.moment is Moment.END:
            session.open_calls.clear()
        if call.moment is Moment.START and not hook.by_subagent and time.time() < engine.paused_until:
            return Reply(reply.action, reply.text, _PAUSED)
        return reply

    async def _submit(self, hook: HookContext, batch: list[Event]) -> Judgement:
        if missed := hook.caller.missed:
            for event in batch:
                event.time = datetime.fromtimestamp(missed.time, UTC)
        outcomes = await self._runtime.engine.submit(*batch) if batch else ()
        return _settle_branch_changes(hook, Judgement(outcomes))

    async def _before(self, hook: HookContext, use: ToolUse) -> Reply:
        hook.session.draft = None
        if not hook.listening():
            # The hook gave up and the tool ran. A denial that the agent never got must not count as defied.
            reply = Reply()
        elif self._runtime.engine.enforcing and (reason := self._protection.objection_to(hook, use)):
            refusal = Dismissal(status=Status.REJECTED, reason=reason, loop=hook.home_loop, type="intent")
            refusal.id = hook.stamp(hook.home_loop, use.id, "intent")["id"]
            await self._runtime.engine.submit(refusal)
            reply = await self._replies.to(hook, Judgement(), forbidden=reason)
        elif hook.caller.has_backlog and await self._stop_may_be_over(hook, use):
            reply = Reply()
        else:
            intents = await self._intents(hook, use)
            judgement = await self._judge(hook, intents, await events.overdue_results(hook))
            reply = await self._replies.to(hook, judgement)
        tool_events.note_answer(hook, use, denied=reply.action is not Action.CONTINUE)
        if reply.action is Action.CONTINUE and use.kind in ("edit", "command"):
            await tool_events.open_call(hook, use, self._tracked)
        return reply

    async def _stop_may_be_over(self, hook: HookContext, use: ToolUse) -> bool:
        """True if the agent has not heard of the stop, and calls in the backlog may still lift it."""
        shell = effects_of(use.command)
        return not (shell.gates or shell.reserved) and await self._replies.has_undelivered_verdict(hook)

    async def _intents(self, hook: HookContext, use: ToolUse) -> list[Event]:
        if use.kind != "other" or use.is_ours or not hook.session.may_be_blocked:
            return tool_events.intents(hook, use)
        # Submit the intent only if it is denied. An allowed one would count as a command that edits files.
        intents: list[Event] = [tool_events.other_tool_intent(hook, use)]
        return intents if (await self._preview(intents)).denial else []

    async def _judge(self, hook: HookContext, intents: list[Event], earlier: list[Event]) -> Judgement:
        """Submit the intents after the results of earlier calls.

        If a denial is likely they go one at a time, so that a call with several intents is denied only once.
        """
        one_by_one = hook.session.may_be_blocked and intents
        batches = [[intent] for intent in intents] if one_by_one else [list(intents)]
        batches[0][:0] = earlier
        outcomes: list[Outcome] = []
        for batch in filter(None, batches):
            outcomes += await self._runtime.engine.submit(*batch)
            if intents and outcomes[-1].status is Status.DUPLICATE:
                # A repeated hook is not counted again, but it must get the same answer.
                outcomes += (await self._preview(batch[-len(intents) :])).outcomes
            if any(outcome.deny for outcome in outcomes):
                break
        return _settle_branch_changes(hook, Judgement(outcomes))

    async def _preview(self, batch: list[Event]) -> Judgement:
        """Judge the events without storing anything."""
        if not batch:
            return Judgement()
        decision = await self._runtime.engine.preview(*batch)
        return Judgement(decision.outcomes, decision.loops.get(batch[-1].loop))


def _is_duplicate(session: Session, checksum: int, caller: HookProcess, listening: bool) -> bool:
    """True for the second copy of a payload.

    With hooks in both the user's and the project's settings, every payload comes twice. A payload whose hook
    gave up can also come twice: through the socket of a slow daemon, and from the spool.
    """
    if checksum in session.origins:
        return session.origins[checksum] != caller.origin or not listening
    touch(session.origins, checksum, caller.origin, _MAX_PAYLOADS)
    return False


def _detect_person(hook: HookContext) -> None:
    """Find out whether a person typed this prompt, and how their session can be woken."""
    client, missed = hook.client, hook.caller.missed
    if hook.call.from_timer or hook.call.text in hook.session.timers:
        return
    hook.attended = missed.attended if missed else client.attended(hook.call, hook.caller)
    hook.session.wake_command = client.wake_command(hook.call.session, hook.caller) if hook.attended else []


def _note_new_branches(hook: HookContext) -> None:
    """Find the worktrees that have changed branch since the session's last event in them."""
    session = hook.session
    if session.record.root and not session.loops:
        session.loops[Path(session.record.root)] = session.record.loop
    for place in filter(None, (hook.home, session.worked_in)):
        loop = hook.loop_at(place)
        touch(session.loops, place.root, before := session.loops.get(place.root, loop), _MAX_WORKTREES)
        if before != loop:
            hook.came_from[loop], session.may_be_blocked = before, True


def _settle_branch_changes(hook: HookContext, judgement: Judgement) -> Judgement:
    """Stop reporting a change of branch once an event of the new loop has reached the rules."""
    for place in filter(None, (hook.home, hook.session.worked_in) if hook.came_from else ()):
        if any(outcome.loop == hook.loop_at(place) for outcome in judgement.outcomes):
            hook.session.loops[place.root] = hook.loop_at(place)
    return judgement


def _interrupt(client: AgentClient, caller: HookProcess) -> None:
    if process := client.scripted_run(caller):
        with suppress(OSError):
            os.kill(process.pid, signal.SIGINT)
