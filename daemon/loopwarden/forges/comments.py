"""The text that loopwarden exchanges with a pull request: the comment it writes, and the commands it reads.

Other people's text is escaped in the comment, so that it cannot become markup, a mention or a quick action.
"""

import re

from msgspec.structs import replace

from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import plural
from loopwarden.forges.translation import MARKER, digest
from loopwarden.model.events import Comment, Extend, Reset, Resume, Wrong
from loopwarden.model.forge_state import Head, head_state
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Dismissal, Outcome, Status, Verdict
from loopwarden.tracking.forge.context import unchecked

CommentCommand = Resume | Wrong | Extend | Reset

COMMENT_MARKER = f"{MARKER} -->"
ANSWER_MARKER = f"{MARKER} answer "
NOT_WATCHED = f"{COMMENT_MARKER}\n\nloopwarden no longer watches this pull request."
_COMMAND_ID = "command:"

_COMMAND_PREFIX = re.compile(r"\s*/loopwarden(?:\s|$)", re.IGNORECASE)
_COMMAND = re.compile(
    r"(resume|wrong|reset|extend\s+([1-9][0-9]{0,5}))\s+(\S.*)", re.I | re.DOTALL | re.ASCII
)
_USAGE = "write /loopwarden and then one of: reset REASON, resume REASON, wrong REASON, extend N REASON"
_WITH_A_REASON: dict[str, type[Resume | Wrong | Reset]] = {"resume": Resume, "wrong": Wrong, "reset": Reset}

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
_EXCUSES = {
    "inherited": "The checks fail, but not by this pull request's fault",
    "known": "The checks fail, with known failures only",
}
_RESET_HINT = (
    "To go on with a new approach, comment `/loopwarden reset REASON`, where REASON says what will be done "
    "differently. The pull request's author and its agent may do that."
)
_RESUME_HINT = "A person with write access can comment `/loopwarden resume REASON` to let the work go on."
_EXTEND_HINT = "A person with write access can comment `/loopwarden extend N REASON` to allow N red heads."
_OBSERVING = "loopwarden is only observing, so this blocks nothing."


def headline(loop: Loop) -> str:
    head = loop.forge.head if loop.forge else None
    excuse = _EXCUSES.get(head.excuse or "") if head else None
    return _VERDICTS.get(loop.standing.verdict) or excuse or _HEAD_STATES[head_state(loop)]


def description(loop: Loop, enforcing: bool = True) -> str:
    """Returns the text of the commit status, which says only whether the work may go on."""
    standing = loop.standing
    if standing.verdict.halts and not enforcing:
        return status_text(f"Only observing; this would be blocked: {standing.summary}")
    if standing.verdict.severity:
        return status_text(f"{headline(loop)}. {standing.summary}")
    is_unchecked = loop.forge and loop.forge.head and loop.forge.head.diff_missing
    return "No loop found, but this push is unchecked for tampering" if is_unchecked else "No loop found"


def status_text(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_DESCRIPTION else text[: _MOST_DESCRIPTION - 1] + "…"


def comment(loop: Loop, failure: Notice | None, enforcing: bool = True) -> str:
    """``failure`` is the loop's latest ``failure`` notice. What later events have overtaken is left out."""
    standing, head = loop.standing, loop.forge.head if loop.forge else None
    parts = [
        COMMENT_MARKER,
        f"### loopwarden: {headline(loop)}",
        _escaped_line(f"Head {(loop.head or '')[:7]}, {plural(loop.iterations, 'red head')} so far."),
    ]
    if standing.verdict.halts and not enforcing:
        parts.append(_OBSERVING)
    # With the verdict `ok`, the summary tells how the last verdict ended, which may be several heads ago.
    was_just_lifted = head is not None and head.predates_recovery and head.colour == "red"
    if standing.summary and (standing.verdict is not Verdict.OK or was_just_lifted):
        rule = f" (rule {_escaped_line(standing.rule)})" if standing.rule else ""
        parts.append(_escaped_line(standing.summary) + rule)
    if head and head.diff_missing:
        parts.append(_escaped_line(f"This push is {unchecked(head.diff_missing)}."))
    passages, advice = list(standing.evidence), standing.next
    if failure and _is_about_the_head(failure, loop):
        # A notice judges a head from its first failed job. A later verdict or excuse overrules it.
        overruled = head is not None and bool(standing.rule or head.excuse)
        summary = f"{_failed_jobs(head)} failed on {head.sha[:7]}" if head and overruled else failure.summary
        parts.append(f"**Last failure:** {_escaped_line(summary)}")
        if failure.url and _URL.fullmatch(failure.url):
            parts.append(f"[The full log]({failure.url})")
        passages, advice = [*passages, *failure.evidence], advice if overruled else advice or failure.next
    parts += map(_code_block, list(dict.fromkeys(passages))[:_MOST_PASSAGES])
    if advice:
        parts += ["**Next**", _code_block(advice)]
    if standing.verdict is Verdict.STOP:
        parts.append(_RESET_HINT)
    if standing.verdict.halts:
        parts.append(_EXTEND_HINT if standing.rule == "max-iterations" else _RESUME_HINT)
    return "\n\n".join(parts)


def _is_about_the_head(failure: Notice, loop: Loop) -> bool:
    is_open = loop.standing.verdict is not Verdict.DONE
    return is_open and failure.sha in (None, loop.head) and (loop.forge is None or head_state(loop) == "red")


def _failed_jobs(head: Head) -> str:
    failed = [job for job in head.current.values() if job.result == "fail"]
    named = [job for job in failed if not (job.summary or job.sums_up)] or failed
    return listed(list(dict.fromkeys(job.name for job in named)), 3)


def is_refused_command(outcome: Outcome) -> bool:
    """True if a comment gave a command that changed nothing."""
    return outcome.event.startswith(_COMMAND_ID) and outcome.status in (Status.REJECTED, Status.IGNORED)


def answer(refused: Outcome) -> str:
    """Returns the reply to a refused command. Its first line is the same on every try, and for no other."""
    command = "/loopwarden" if refused.type in (None, "comment") else f"/loopwarden {refused.type}"
    cause = _escaped_line(refused.reason.replace("`", ""))
    return f"{ANSWER_MARKER}{digest(refused.event)} -->\n\nThe command `{command}` was refused: {cause}."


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
    key = comment.id and _COMMAND_ID + comment.id
    if not (command := _COMMAND.fullmatch(comment.body[prefix.end() :].strip())):
        return refusal(replace(comment, id=key), f"that is no command, or it gives no reason; {_USAGE}")
    loop, actor, source, reason = comment.loop, comment.actor, comment.source, command[3]
    if command[2]:
        return Extend(loop=loop, id=key, actor=actor, source=source, max=int(command[2]), reason=reason)
    return _WITH_A_REASON[command[1].lower()](loop=loop, id=key, actor=actor, source=source, reason=reason)


def refusal(event: Comment | CommentCommand, reason: str) -> Dismissal:
    return Dismissal(status=Status.REJECTED, reason=reason, id=event.id, loop=event.loop, type=event.type)
