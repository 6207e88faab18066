"""Loads the documents that a decision needs. The rules ask for some of them only while they decide."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision, Input, decide, documents_for
from loopwarden.store.protocol import Snapshot

Load = Callable[[Sequence[str], Sequence[str]], Awaitable[Snapshot]]
"""Takes the keys of documents, and the marks of events."""


class Decided(NamedTuple):
    decision: Decision
    bodies: dict[str, bytes | None]
    """The documents that the decision rests on, with None for one that does not exist."""
    loaded: Snapshot


async def load_and_decide(
    load: Load, inputs: Sequence[Input], marks: Sequence[str], policy: Policy, likely: set[str]
) -> Decided:
    """Decides again only if a document that the rules lacked turns out to exist.

    ``likely`` is updated to the documents that were needed although no input named them. A backlog needs
    much the same ones batch after batch, so they are loaded at once the next time.
    """
    named = documents_for(inputs)
    keys = list(named | likely)
    loaded = await load(keys, marks)
    while True:
        decision = decide({key: loaded.body_of(key) for key in keys}, loaded.marks, inputs, policy)
        if not decision.missing:
            break
        # The commit checks every version, so it does no harm that these are read a moment later.
        keys += (missing := list(decision.missing))
        if not (found := (await load(missing, ())).documents):
            break
        loaded.documents.update(found)
    likely.clear()
    likely.update(decision.read - named)
    return Decided(decision, {key: loaded.body_of(key) for key in named | decision.read}, loaded)
