"""Which events a hook call makes, at any moment but the one before a tool. Live hooks and audits share it."""

from loopwarden.agents import tool_events, turn_events
from loopwarden.agents.calls import Moment
from loopwarden.agents.hook_context import HookContext
from loopwarden.model.events import Event
from loopwarden.workspace.versions import Versions


async def events_of(scene: HookContext, versions: Versions) -> list[Event]:
    """Return the events of any call but the one before a tool. For a missed call, no file is touched."""
    moment, session = scene.call.moment, scene.session
    events = turn_events.announcements(scene) if moment is not Moment.END else []
    events += tool_events.job_results(scene, scene.call.news)
    if moment is not Moment.START:
        events += await tool_events.unreported_results(scene, versions)
    if moment is Moment.PROMPT and turn_events.is_instruction(scene):
        session.record.refusals, session.last_words = 0, ""
        events += turn_events.prompts(scene)
    elif moment is Moment.AFTER:
        for use in scene.call.tools:
            events += tool_events.belated_intents(scene, use)
            events += await tool_events.results(scene, use, versions)
        events += turn_events.turn(scene, ends=False)
    elif moment in (Moment.FINISH, Moment.REST) and not _is_over(scene):
        events += [*await overdue(scene, versions), *turn_events.turn(scene, ends=True)]
        events += turn_events.claims(scene) if moment is Moment.FINISH else []
    return events


async def overdue(scene: HookContext, versions: Versions) -> list[Event]:
    """Return the results of earlier calls that no hook has reported."""
    failures = tool_events.unreported_failures(scene) if scene.client.silent_on_failed_edits else []
    return [*await tool_events.unreported_results(scene, versions), *failures]


def _is_over(scene: HookContext) -> bool:
    """opencode reports each finish twice: as the last step, and again when the session goes idle."""
    return scene.call.text is None and scene.call.moment is Moment.FINISH and scene.session.idle
