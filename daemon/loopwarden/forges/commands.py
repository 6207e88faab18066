"""``/loopwarden resume``, ``wrong`` and ``extend``, in a pull request's comments."""

import re

from loopwarden.model.events import Comment, Extend, Resume, Wrong
from loopwarden.model.outcomes import Dismissal, Status

_ADDRESSED = re.compile(r"\s*/loopwarden(?:\s|$)", re.IGNORECASE)
_COMMAND = re.compile(r"(?:resume|wrong|extend\s+([1-9][0-9]{0,5}))\s+(\S.*)", re.IGNORECASE | re.DOTALL)
_USAGE = "write `/loopwarden resume REASON`, `/loopwarden wrong REASON` or `/loopwarden extend N REASON`"


def command_in(comment: Comment) -> Resume | Wrong | Extend | Dismissal | None:
    """Only a comment that starts with it is a command, so one that quotes it is not."""
    if not (addressed := _ADDRESSED.match(comment.body)):
        return None
    if not (command := _COMMAND.fullmatch(comment.body[addressed.end() :].strip())):
        return refusal(comment, f"that is no command; {_USAGE}")
    key = comment.id and f"command:{comment.id}"
    loop, actor, source, reason = comment.loop, comment.actor, comment.source, command[2]
    if command[1]:
        return Extend(loop=loop, id=key, actor=actor, source=source, max=int(command[1]), reason=reason)
    kind = Wrong if command[0].lower().startswith("wrong") else Resume
    return kind(loop=loop, id=key, actor=actor, source=source, reason=reason)


def refusal(event: Comment | Resume | Wrong | Extend, reason: str) -> Dismissal:
    return Dismissal(status=Status.REJECTED, reason=reason, id=event.id, loop=event.loop, type=event.type)
