"""``/loopwarden resume REASON`` and ``/loopwarden extend N REASON``, in a pull request's comments."""

import re

from loopwarden.model.events import Comment, Extend, Resume
from loopwarden.model.outcomes import Dismissal, Status

_ADDRESSED = re.compile(r"\s*/loopwarden(?:\s|$)", re.IGNORECASE)
_COMMAND = re.compile(r"(?:resume|extend\s+([1-9][0-9]{0,5}))\s+(\S.*)", re.IGNORECASE | re.DOTALL)
_USAGE = "write `/loopwarden resume REASON` or `/loopwarden extend N REASON`"


def command_in(comment: Comment) -> Resume | Extend | Dismissal | None:
    """Only a comment that starts with it is a command, so one that quotes it is not."""
    if not (addressed := _ADDRESSED.match(comment.body)):
        return None
    if not (command := _COMMAND.fullmatch(comment.body[addressed.end() :].strip())):
        return refusal(comment, f"that is no command; {_USAGE}")
    key = comment.id and f"command:{comment.id}"
    loop, actor, source, reason = comment.loop, comment.actor, comment.source, command[2]
    if command[1]:
        return Extend(loop=loop, id=key, actor=actor, source=source, max=int(command[1]), reason=reason)
    return Resume(loop=loop, id=key, actor=actor, source=source, reason=reason)


def refusal(event: Comment | Resume | Extend, reason: str) -> Dismissal:
    return Dismissal(status=Status.REJECTED, reason=reason, id=event.id, loop=event.loop, type=event.type)
