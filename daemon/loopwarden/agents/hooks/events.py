"""Turns a hook call into events, for live hooks and audits alike. Tool calls go on to ``tool_events``."""

import asyncio
import time
from pathlib import Path
from uuid import uuid4

from msgspec.structs import astuple

from loopwarden.agents.calls import MESSAGE_PREFIX, Moment
from loopwarden.agents.clients.formats import Transcript
from loopwarden.agents.hooks import tool_events
from loopwarden.agents.sessions import HookContext, ModelTurn
from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Claim, Event, Prompt, Turn

_ANNOUNCE_EVERY_SECONDS = 180.0
_CONTEXT_STEP = 0.02
_TOKEN_STEP = 50_000
_MAX_TRANSCRIPTS = 16
_MAX_USAGE_REPORTS = 64
_TRANSCRIPT_WAIT_SECONDS = 0.6
_MAX_HOOKS_PER_TURN = 64
"""After this many hooks the turn's end is assumed to be missed, and further calls count one by one."""


async def events_of(hook: HookContext) -> list[Event]:
    """Return the events of any call but the one before a tool. For a missed call, no file is touched."""
    moment, session = hook.call.moment, hook.session
    events = _announcements(hook) if moment is not Moment.END else []
    events += tool_events.job_results(hook, hook.call.job_updates)
    if moment is not Moment.START:
        events += await tool_events.unreported_results(hook)
    if moment is Moment.PROMPT and is_instruction(hook):
        session.record.refusals, session.final_message = 0, ""
        events += _prompts(hook)
    elif moment is Moment.AFTER:
        for use in hook.call.tools:
            events += tool_events.belated_intents(hook, use)
            events += await tool_events.results(hook, use)
        events += _turn(hook, ends=False)
    elif moment in (Moment.FINISH, Moment.TURN_END) and not _is_repeated_finish(hook):
        events += [*await overdue_results(hook), *_turn(hook, ends=True)]
        events += claims(hook) if moment is Moment.FINISH else []
    elif moment is Moment.END and hook.transcript.usage.tokens:
        events += _turn(hook, ends=False)
    return events


async def overdue_results(hook: HookContext) -> list[Event]:
    """Return the results of earlier calls that no hook has reported."""
    failures = tool_events.unreported_failures(hook) if hook.client.silent_on_failed_edits else []
    return [*await tool_events.unreported_results(hook), *failures]


def follow_transcript(hook: HookContext) -> None:
    call, session = hook.call, hook.session
    call.transcript = hook.client.transcript_of(call, hook.caller)
    known = session.transcripts.get(call.transcript)
    transcript = known or Transcript(call.transcript)
    touch(session.transcripts, call.transcript, transcript, _MAX_TRANSCRIPTS)
    # The earlier tokens of a resumed session were already counted, or belong to another run.
    is_resumed = known is None and not call.subagent and (call.moment is Moment.START or not session.is_new)
    is_needed = call.moment is not Moment.BEFORE or is_resumed or hook.client.turns_in_transcript
    if call.transcript and is_needed:
        transcript.read(hook.client.transcript_markers, hook.client.note)
    usage, reported = transcript.usage, call.usage
    if is_resumed:
        usage.clear()
    if (reported.tokens or reported.cost) and _is_new_report(hook):
        usage.tokens += reported.tokens
        usage.cost += reported.cost
        usage.output_tokens += reported.output_tokens
        usage.cached_tokens += reported.cached_tokens
    usage.model = reported.model or usage.model
    usage.context, usage.window = reported.context or usage.context, reported.window or usage.window


def _is_new_report(hook: HookContext) -> bool:
    """False if the client has sent this call, with the usage in it, before."""
    call, reports = hook.call, hook.session.usage_reports
    key = hash((call.event, call.id, call.turn, *(use.id for use in call.tools), *astuple(call.usage)))
    is_new = key not in reports
    remember(reports, [key] * is_new, _MAX_USAGE_REPORTS)
    return is_new


async def wait_for_transcript(hook: HookContext) -> None:
    """Wait briefly until the transcript has caught up with the call, if the client writes it late."""
    transcript, deadline = hook.transcript, time.monotonic() + _TRANSCRIPT_WAIT_SECONDS
    # The file may not exist yet, but the session's folder does, unless the client writes somewhere else.
    if not (hook.call.transcript_time and Path(transcript.path).parent.is_dir()):
        return
    while transcript.written_until < hook.call.transcript_time and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
        transcript.read(hook.client.transcript_markers, hook.client.note)


def follow_turns(hook: HookContext) -> None:
    """Find out which of the model's responses made this call."""
    call, turns = hook.call, hook.session.turns
    current = turns.get(call.subagent) or ModelTurn()
    recorded = hook.transcript.response if hook.client.turns_in_transcript else ""
    if (label := (call.turn or recorded)[:200]) and label != current.label:
        current = ModelTurn(label)
    current.hooks += 1
    hook.turn = current.label if current.hooks <= _MAX_HOOKS_PER_TURN else ""
    if any(use.delegates for use in call.tools):
        # The subagent's turns are invisible, so its calls must not count as part of this turn.
        current.hooks = _MAX_HOOKS_PER_TURN
    # A turn that the person interrupts has no reported end; their next prompt ends it.
    if call.ends_turn or (hook.turn and not label and call.text is not None):
        current = ModelTurn(uuid4().hex[:12])
    touch(turns, call.subagent, current, _MAX_TRANSCRIPTS)


def is_instruction(hook: HookContext) -> bool:
    """False for a subagent's task, a wake-up or loopwarden's own refusal, which also fire prompt hooks."""
    text = hook.call.text
    return text is not None and not hook.by_subagent and not text.lstrip().startswith(MESSAGE_PREFIX)


def plan_rejection(hook: HookContext) -> list[Event]:
    """Report a rejected plan. No hook says so: the session just continues without the approval."""
    call, session = hook.call, hook.session
    if hook.by_subagent or call.moment is Moment.TURN_END or (request := session.pending_plan) is None:
        return []
    session.pending_plan = None
    approved = any(use.id == request.id and use.ok for use in call.tools)
    if approved or call.moment in (Moment.START, Moment.END):
        return []
    # While it plans, an agent can only read and write its plan, which does not count as work.
    stamp = hook.stamp(hook.working_loop, "rejected", request.id)
    return [Turn(**stamp, tools=0, rejected=True, plan=request.plan or None)]


def claims(hook: HookContext) -> list[Event]:
    call, session, transcript = hook.call, hook.session, hook.transcript
    if call.moment is Moment.DRAFT:
        session.draft = call.id, call.text or ""
    if call.text is None or call.moment is Moment.DRAFT:
        if session.draft is None and call.may_be_aborted:
            return []
        unique, text = session.draft or (call.id, "")
    else:
        # Two finishes can have the same payload, so the count of refusals tells them apart.
        unique = f"{transcript.position} {session.record.refusals}"
        text = _final_message(call.text, session.final_message, transcript.final_message)
        session.final_message, transcript.final_message = call.text, ""
    if hook.by_subagent:
        return []
    stamp = hook.stamp(hook.working_loop, "claim", unique, text)
    return [Claim(**stamp, text=text, branches=session.record.addresses[:8])]


def _is_repeated_finish(hook: HookContext) -> bool:
    """opencode 1 reports each finish twice: as the last step, and again when the session goes idle."""
    return hook.call.text is None and hook.call.moment is Moment.FINISH and hook.session.idle


def _prompts(hook: HookContext) -> list[Event]:
    """The prompt also goes to the worktree that the session last worked in, which may have halted it."""
    text = hook.call.text or ""
    loops = dict.fromkeys(hook.loop_at(place) for place in (hook.home, hook.session.worked_in) if place)
    unique = hook.call.id or time.time()
    stamps = (hook.stamp(loop, "prompt", unique, text) for loop in loops)
    return [Prompt(**stamp, text=text, attended=hook.attended) for stamp in stamps]


def _turn(hook: HookContext, ends: bool) -> list[Event]:
    """Report usage at the end of a turn, and during it too, so that budgets apply to a long turn."""
    session, usage = hook.session, hook.transcript.usage
    context = min(1.0, usage.context / usage.window) if usage.context and usage.window else None
    context = None if hook.by_subagent else context
    filled = context is not None and abs(context - session.reported_context) >= _CONTEXT_STEP
    at_once = hook.named_loop or hook.call.moment is Moment.END or hook.is_capped(hook.working_loop)
    spent = usage.tokens >= (1 if at_once else _TOKEN_STEP)
    if not (ends or filled or spent):
        return []
    tools = session.tool_calls if ends and not hook.call.subagent else None
    unique = (hook.transcript.position, session.record.refusals, *(use.id for use in hook.call.tools))
    stamp = hook.stamp(hook.working_loop, "turn", *unique)
    event = Turn(**stamp, tools=tools, tokens=usage.tokens, cost=usage.cost, context=context)
    event.model, event.output_tokens, event.cached_tokens = (
        usage.model[:200],
        usage.output_tokens,
        usage.cached_tokens,
    )
    usage.clear()
    session.tool_calls -= tools or 0
    session.reported_context = session.reported_context if context is None else context
    return [event]


def _announcements(hook: HookContext) -> list[Event]:
    """Announce the agent to its branch, because a pull request with a hooked agent gets strict rules."""
    if hook.caller.missed:
        return []
    now, announced_at = time.time(), hook.session.announced_at
    addresses = hook.session.record.addresses
    due = [each for each in addresses if now - announced_at.get(each, 0) > _ANNOUNCE_EVERY_SECONDS]
    announced_at.update(dict.fromkeys(due, now))
    return [Turn(**hook.stamp(address, "present", now)) for address in due]


def _final_message(text: str, earlier_text: str, recorded: str) -> str:
    """Return only the final message. Gemini CLI sends all that was said since the prompt; others, nothing."""
    if recorded.strip() and (not text or text.rstrip().endswith(recorded.rstrip())):
        return recorded
    return text.removeprefix(f"{earlier_text}\n") if earlier_text else text
