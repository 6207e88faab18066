"""The text that loopwarden exchanges with a pull request: the comment it writes, and the commands it reads.

Other people's text is escaped in the comment, so that it cannot become markup, a mention or a quick action.
"""

import re

from loopwarden.evidence.text import plural
from loopwarden.forges.translation import MARKER
from loopwarden.model.events import Comment, Extend, Resume, Wrong
from loopwarden.model.forge_state import head_state
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Dismissal, Status, Verdict

CommentCommand = Resume | Wrong | Extend

_COMMAND_PREFIX = re.compile(r"\s*/loopwarden(?:\s|$)", re.IGNORECASE)
_COMMAND = re.compile(r"(?:resume|wrong|extend\s+([1-9][0-9]{0,5}))\s+(\S.*)", re.IGNORECASE | re.DOTALL)
_USAGE = "write `/loopwarden resume REASON`, `/loopwarden wrong REASON` or `/loopwarden extend N REASON`"

_MOST_PASSAGES = 8
_MOST_CHARACTERS = 2500
_MOST_DESCRIPTION = 140

_ZERO_WIDTH = "\u200b"
# Bots react to a mention even in a code block, and GitLab may not see a fence where Markdown does.
_TRIGGERS = re.compile(r"(?<=@)|(?<=``)(?=`)|^(?=[/>])", re.MULTILINE)
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&!#]")
_URL = re.compile(r"https?://[\w.:/%?=&#+~-]+", re.ASCII)
_VERDICTS = {
    Verdict.WARN: "Warning",
    Verdict.STOP: "Stopped",
    Verdict.ESCALATE: "Escalated: a person is needed",
    Verdict.DONE: "Closed",
}
_HEAD_STATES = {"pending": "Waiting for the checks", "red": "The checks fail", "green": "The checks pass"}
_COMMAND_HINT = (
    "<sub>With write access, comment `/loopwarden resume REASON` to let the work go on, "
    "or `/loopwarden extend N REASON` to allow N red heads.</sub>"
)


def headline(loop: Loop) -> str:
    return _VERDICTS.get(loop.standing.verdict) or _HEAD_STATES[head_state(loop)]


def description(loop: Loop) -> str:
    """Returns the text of the commit status, which says only whether the work may go on."""
    text = f"{headline(loop)}. {loop.standing.summary}" if loop.standing.verdict.halts else "No loop found"
    text = " ".join(text.split())
    return text if len(text) <= _MOST_DESCRIPTION else text[: _MOST_DESCRIPTION - 1] + "…"


def comment(loop: Loop, failure: Notice | None) -> str:
    """``failure`` is the loop's latest ``failure`` notice."""
    standing, red = loop.standing, plural(loop.iterations, "red head")
    parts = [
        f"{MARKER} -->",
        f"### loopwarden: {headline(loop)}",
        _escaped_line(f"Head {(loop.head or '')[:7]}, {red} so far."),
    ]
    advice = standing.next
    if standing.summary:
        parts.append(
            _escaped_line(standing.summary)
            + (f" (rule {_escaped_line(standing.rule)})" if standing.rule else "")
        )
    passages = list(standing.evidence)
    if failure and standing.verdict is not Verdict.DONE and head_state(loop) != "green":
        parts.append(f"**Last failure:** {_escaped_line(failure.summary)}")
        if failure.url and _URL.fullmatch(failure.url):
            parts.append(f"[The full log]({failure.url})")
        passages, advice = [*passages, *failure.evidence], advice or failure.next
    parts += map(_code_block, list(dict.fromkeys(passages))[:_MOST_PASSAGES])
    if advice:
        parts += ["**Next**", _code_block(advice)]
    if standing.verdict.halts:
        parts.append(_COMMAND_HINT)
    return "\n\n".join(parts)


def _escaped_line(text: str) -> str:
    text = _defuse(" ".join(text.split()))
    # A zero-width space keeps `#7` from leaving a note on another issue, and `1.` from starting a list.
    text = _MARKUP.sub(lambda match: f"\\{match[0]}{_ZERO_WIDTH if match[0] in '#!' else ''}", text)
    return text if text[:1].isalpha() else _ZERO_WIDTH + text


def _code_block(text: str) -> str:
    return f"```text\n{_defuse(text)}\n```"


def _defuse(text: str) -> str:
    cut = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]} … (cut)"
    lines = (
        "".join(each for each in line if each.isprintable() or each == "\t") for line in cut.splitlines()
    )
    return _TRIGGERS.sub(_ZERO_WIDTH, "\n".join(lines))


def parse_command(comment: Comment) -> CommentCommand | Dismissal | None:
    """A command must start the comment, so a comment that quotes one is no command."""
    if not (prefix := _COMMAND_PREFIX.match(comment.body)):
        return None
    if not (command := _COMMAND.fullmatch(comment.body[prefix.end() :].strip())):
        return refusal(comment, f"that is no command; {_USAGE}")
    key = comment.id and f"command:{comment.id}"
    loop, actor, source, reason = comment.loop, comment.actor, comment.source, command[2]
    if command[1]:
        return Extend(loop=loop, id=key, actor=actor, source=source, max=int(command[1]), reason=reason)
    kind = Wrong if command[0].lower().startswith("wrong") else Resume
    return kind(loop=loop, id=key, actor=actor, source=source, reason=reason)


def refusal(event: Comment | CommentCommand, reason: str) -> Dismissal:
    return Dismissal(status=Status.REJECTED, reason=reason, id=event.id, loop=event.loop, type=event.type)
