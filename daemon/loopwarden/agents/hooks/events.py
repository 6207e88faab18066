"""Turns a hook call into events, for live hooks and audits alike. Tool calls go on to ``tool_events``."""

import time
from uuid import uuid4

from loopwarden.agents.calls import MARK, Moment, Usage
from loopwarden.agents.clients.formats import Transcript
from loopwarden.agents.hooks import tool_events
from loopwarden.agents.sessions import HookContext, ModelTurn
from loopwarden.model.bounded import touch
from loopwarden.model.events import Claim, Event, Prompt, Turn
from loopwarden.workspace.versions import Versions

_ANNOUNCE_EVERY_SECONDS = 180.0
_CONTEXT_STEP = 0.02
_TOKEN_STEP = 50_000
_MOST_TRANSCRIPTS = 16
_MOST_HOOKS_A_TURN = 64
"""After this many hooks the turn's end is assumed to be missed, and further calls count one by one."""


async def events_of(scene: HookContext, versions: Versions) -> list[Event]:
    """Return the events of any call but the one before a tool. For a missed call, no file is touched."""
    moment, session = scene.call.moment, scene.session
    events = _announcements(scene) if moment is not Moment.END else []
    events += tool_events.job_results(scene, scene.call.news)
    if moment is not Moment.START:
        events += await tool_events.unreported_results(scene, versions)
    if moment is Moment.PROMPT and is_instruction(scene):
        session.record.refusals, session.last_words = 0, ""
        events += _prompts(scene)
    elif moment is Moment.AFTER:
        for use in scene.call.tools:
            events += tool_events.belated_intents(scene, use)
            events += await tool_events.results(scene, use, versions)
        events += _turn(scene, ends=False)
    elif moment in (Moment.FINISH, Moment.REST) and not _is_over(scene):
        events += [*await overdue_results(scene, versions), *_turn(scene, ends=True)]
        events += claims(scene) if moment is Moment.FINISH else []
    return events


async def overdue_results(scene: HookContext, versions: Versions) -> list[Event]:
    """Return the results of earlier calls that no hook has reported."""
    failures = tool_events.unreported_failures(scene) if scene.client.silent_on_failed_edits else []
    return [*await tool_events.unreported_results(scene, versions), *failures]


def follow_transcript(scene: HookContext) -> None:
    call, session = scene.call, scene.session
    known = session.transcripts.get(call.transcript)
    transcript = known or Transcript(call.transcript)
    touch(session.transcripts, call.transcript, transcript, _MOST_TRANSCRIPTS)
    # The earlier tokens of a resumed session were already counted, or belong to another run.
    past = known is None and not call.subagent and (call.moment is Moment.START or not session.fresh)
    if call.transcript and (call.moment is not Moment.BEFORE or past or scene.client.turns_in_transcript):
        transcript.read(scene.client.transcript_markers, scene.client.note)
    usage, told = transcript.usage, call.usage or Usage()
    usage.tokens = told.tokens + (0 if past else usage.tokens)
    usage.cost += told.cost
    usage.context, usage.window = told.context or usage.context, told.window or usage.window


def follow_turns(scene: HookContext) -> None:
    """Find out which of the model's responses made this call."""
    call, turns = scene.call, scene.session.turns
    current = turns.get(call.subagent) or ModelTurn()
    recorded = scene.session.transcripts[call.transcript].response if scene.client.turns_in_transcript else ""
    if (label := (call.turn or recorded)[:200]) and label != current.label:
        current = ModelTurn(label)
    current.hooks += 1
    scene.turn = current.label if current.hooks <= _MOST_HOOKS_A_TURN else ""
    if any(use.delegates for use in call.tools):
        # The subagent's turns are invisible, so its calls must not count as part of this turn.
        current.hooks = _MOST_HOOKS_A_TURN
    # A turn that the person interrupts has no reported end; their next prompt ends it.
    if call.ends_turn or (scene.turn and not label and call.text is not None):
        current = ModelTurn(uuid4().hex[:12])
    touch(turns, call.subagent, current, _MOST_TRANSCRIPTS)


def is_instruction(scene: HookContext) -> bool:
    """False for a subagent's task, a wake-up or loopwarden's own refusal, which also fire prompt hooks."""
    text = scene.call.text
    return text is not None and not scene.by_subagent and not text.lstrip().startswith(MARK)


def plan_rejection(scene: HookContext) -> list[Event]:
    """Report a rejected plan. No hook says so: the session just continues without the approval."""
    call, session = scene.call, scene.session
    if scene.by_subagent or call.moment is Moment.REST or (asked := session.proposal) is None:
        return []
    session.proposal = None
    approved = any(use.id == asked.id and use.ok for use in call.tools)
    if approved or call.moment in (Moment.START, Moment.END):
        return []
    # While it plans, an agent can only read and write its plan, which does not count as work.
    stamp = scene.stamp(_working_loop(scene), "rejected", asked.id)
    return [Turn(**stamp, tools=0, rejected=True, plan=asked.proposal or None)]


def claims(scene: HookContext) -> list[Event]:
    call, session = scene.call, scene.session
    transcript = session.transcripts[call.transcript]
    if call.moment is Moment.DRAFT:
        session.draft = call.id, call.text or ""
    if call.text is None or call.moment is Moment.DRAFT:
        if session.draft is None and call.may_be_aborted:
            return []
        unique, text = session.draft or (call.id, "")
    else:
        # Two finishes can have the same payload, so the count of refusals tells them apart.
        unique = f"{transcript.position} {session.record.refusals}"
        text = _last_words(call.text, session.last_words, transcript.last_words)
        session.last_words = call.text
    if scene.by_subagent:
        return []
    stamp = scene.stamp(_working_loop(scene), "claim", unique, text)
    return [Claim(**stamp, text=text, branches=session.record.addresses[:8])]


def _is_over(scene: HookContext) -> bool:
    """opencode reports each finish twice: as the last step, and again when the session goes idle."""
    return scene.call.text is None and scene.call.moment is Moment.FINISH and scene.session.idle


def _prompts(scene: HookContext) -> list[Event]:
    """The prompt also goes to the worktree that the session last worked in, which may have halted it."""
    text = scene.call.text or ""
    loops = dict.fromkeys(scene.loop_at(place) for place in (scene.home, scene.session.worked_in) if place)
    unique = scene.call.id or time.time()
    return [
        Prompt(**scene.stamp(loop, "prompt", unique, text), text=text, attended=scene.attended)
        for loop in loops
    ]


def _turn(scene: HookContext, ends: bool) -> list[Event]:
    """Report usage at the end of a turn, and during it too, so that budgets apply to a long turn."""
    session, transcript = scene.session, scene.session.transcripts[scene.call.transcript]
    usage = transcript.usage
    context = min(1.0, usage.context / usage.window) if usage.context and usage.window else None
    context = None if scene.by_subagent else context
    filled = context is not None and abs(context - session.reported_context) >= _CONTEXT_STEP
    spent = usage.tokens >= (1 if scene.named_loop else _TOKEN_STEP)
    if not (ends or filled or spent):
        return []
    tools = session.tools if ends and not scene.call.subagent else None
    unique = (transcript.position, session.record.refusals, *(use.id for use in scene.call.tools))
    stamp = scene.stamp(_working_loop(scene), "turn", *unique)
    event = Turn(**stamp, tools=tools, tokens=usage.tokens, cost=usage.cost, context=context)
    usage.tokens, usage.cost = 0, 0.0
    session.tools -= tools or 0
    session.reported_context = session.reported_context if context is None else context
    return [event]


def _announcements(scene: HookContext) -> list[Event]:
    """Announce the agent to its branch, because a pull request with a hooked agent gets strict rules."""
    if scene.caller.missed:
        return []
    now, announced = time.time(), scene.session.announced
    due = [
        each
        for each in scene.session.record.addresses
        if now - announced.get(each, 0) > _ANNOUNCE_EVERY_SECONDS
    ]
    announced.update(dict.fromkeys(due, now))
    return [Turn(**scene.stamp(address, "present", now)) for address in due]


def _last_words(text: str, said_before: str, recorded: str) -> str:
    """Return only the final message. Gemini CLI sends everything that the agent said since the prompt."""
    if recorded.strip() and text.rstrip().endswith(recorded.rstrip()):
        return recorded
    return text.removeprefix(f"{said_before}\n") if said_before else text


def _working_loop(scene: HookContext) -> str:
    return scene.loop_at(scene.session.worked_in or scene.home)
