"""Which keys an archetype needs, and which cannot go together. A key with no effect is an error."""

from collections.abc import Iterator

from pydantic import ValidationError

from loopwarden.cards.card import EVENT_BASE, Card

_SCORE = ("exit.score", "exit.threshold", "exit.lower_is_better")
_LIST = ("state.items", "state.items_from", "state.findings_of", "state.pilot_over", "iteration.lanes")
_QUIET = "exit.quiet_rounds"

_NEEDED = {
    "convergence": ("exit.check",),
    "burn-down": ("exit.check",),
    "discovery": (_QUIET,),
    "pipeline": ("stages",),
    "watch": ("iteration.check",),
}
_UNUSED = {
    "convergence": (*_LIST, _QUIET, "stages", "iteration.check"),
    "burn-down": (*_SCORE, _QUIET, "stages"),
    "discovery": (*_SCORE, *_LIST, "stages", "exit.check", "exit.known", "verification"),
    "pipeline": (*_SCORE, _QUIET, "iteration.check"),
    "watch": (*_LIST, "exit", "stages"),
}
_DEPENDS = {
    "exit.threshold": "exit.score",
    "exit.lower_is_better": "exit.score",
    "verification.rubric": "verification.judge",
}


def contradictions(card: Card) -> Iterator[str]:
    kind = card.archetype
    yield from (f"{key}: a {kind} card needs it" for key in _NEEDED[kind] if not card.value(key))
    yield from (f"{key}: a {kind} card has no use for it" for key in _UNUSED[kind] if card.sets(key))
    for key, other in _DEPENDS.items():
        if card.sets(key) and not card.value(other):
            yield f"{key}: it needs `{other}`"
    if card.iteration.lanes > 1 and card.isolation.mode == "in-place":
        yield "iteration.lanes: lanes need worktrees, and `isolation.mode` is in-place"
    if card.iteration.lanes > 1 and card.verification.person:
        yield "iteration.lanes: the verifier and the judge choose among lanes, not `verification.person`"
    on_a_commit = card.trigger.on in ("red-check", "review") and kind in ("convergence", "watch")
    if card.isolation.base == EVENT_BASE and not on_a_commit:
        yield "isolation.base: `event` is for a convergence or watch card that a red check or a review fires"
    if (card.exit.quiet_rounds or 0) > card.stop.max:
        yield f"{_QUIET}: it is more than `stop.max`, so the card could never end"
    try:
        card.trigger.timetable()
    except ValidationError as error:
        yield from (f"trigger: {fault['msg'].removeprefix('Value error, ')}" for fault in error.errors())
