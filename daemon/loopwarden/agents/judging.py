"""Has the engine judge a hook's events, and says what that means for the call."""

from collections.abc import Sequence
from typing import NamedTuple

from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Event
from loopwarden.model.loop import Loop
from loopwarden.model.names import forge_name
from loopwarden.model.outcomes import Outcome, Status


class Judgement(NamedTuple):
    outcomes: Sequence[Outcome] = ()
    foreseen: Loop | None = None
    """The state that the loop would have, if the events were only previewed."""

    @property
    def denial(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.deny), None)

    @property
    def own(self) -> Outcome | None:
        """The latest outcome for the agent's own loop, as opposed to its pull request's."""
        outcomes = (each for each in reversed(self.outcomes) if each.loop and not forge_name(each.loop))
        return next(outcomes, None)


async def ask(
    runtime: Runtime, intents: Sequence[Event], others: Sequence[Event], careful: bool
) -> Judgement:
    """Submit the events. ``one_by_one`` stops at the first denied intent, so a call is denied only once."""
    batches = [[intent] for intent in intents] if careful and intents else [list(intents)]
    batches[0][:0] = others
    outcomes: list[Outcome] = []
    for batch in filter(None, batches):
        outcomes += await runtime.engine.submit(*batch)
        last = outcomes[-1]
        if intents and last.status is Status.DUPLICATE:
            # A repeated hook is not counted again, but it must get the same answer.
            outcomes += (await preview(runtime, batch[-len(intents) :])).outcomes
        if any(outcome.deny for outcome in outcomes):
            break
    return Judgement(outcomes)


async def preview(runtime: Runtime, events: Sequence[Event]) -> Judgement:
    """What would become of the events. Nothing is stored."""
    if not events:
        return Judgement()
    decision = await runtime.engine.preview(*events)
    return Judgement(decision.outcomes, decision.loops.get(events[-1].loop))
