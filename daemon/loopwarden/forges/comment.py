"""The one comment on a pull request. Other people's text in it stays text."""

import re

from loopwarden.evidence.text import plural
from loopwarden.forges.facts import MARKER
from loopwarden.model.forge_state import head_state
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Verdict

_MOST_PASSAGES = 8
_MOST_CHARACTERS = 2500
_MOST_DESCRIPTION = 140

_UNSEEN = "\u200b"
# Bots answer to a mention wherever it stands, and GitLab looks for `/merge` by its own idea of a fence.
_ACTIVE = re.compile(r"(?<=@)|(?<=``)(?=`)|^(?=[/>])", re.MULTILINE)
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&!#]")
_ADDRESS = re.compile(r"https?://[\w.:/%?=&#+~-]+", re.ASCII)
_VERDICTS = {
    Verdict.WARN: "Warning",
    Verdict.STOP: "Stopped",
    Verdict.ESCALATE: "Escalated: a person is needed",
    Verdict.DONE: "Closed",
}
_COLOURS = {"pending": "Waiting for the checks", "red": "The checks fail", "green": "The checks pass"}
_COMMANDS = (
    "<sub>With write access, comment `/loopwarden resume REASON` to let the work go on, "
    "or `/loopwarden extend N REASON` to allow N red heads.</sub>"
)


def headline(loop: Loop) -> str:
    return _VERDICTS.get(loop.standing.verdict) or _COLOURS[head_state(loop)]


def description(loop: Loop) -> str:
    """For the commit status, which says only whether the work may go on."""
    text = f"{headline(loop)}. {loop.standing.summary}" if loop.standing.verdict.halts else "No loop found"
    text = " ".join(text.split())
    return text if len(text) <= _MOST_DESCRIPTION else text[: _MOST_DESCRIPTION - 1] + "…"


def comment(loop: Loop, failure: Notice | None) -> str:
    """``failure`` is the latest notice of that kind."""
    standing, red = loop.standing, plural(loop.iterations, "red head")
    parts = [
        f"{MARKER} -->",
        f"### loopwarden: {headline(loop)}",
        _line(f"Head {(loop.head or '')[:7]}, {red} so far."),
    ]
    advice = standing.next
    if standing.summary:
        parts.append(_line(standing.summary) + (f" (rule {_line(standing.rule)})" if standing.rule else ""))
    passages = list(standing.evidence)
    if failure and standing.verdict is not Verdict.DONE and head_state(loop) != "green":
        parts.append(f"**Last failure:** {_line(failure.summary)}")
        if failure.url and _ADDRESS.fullmatch(failure.url):
            parts.append(f"[The full log]({failure.url})")
        passages, advice = [*passages, *failure.evidence], advice or failure.next
    parts += map(_block, list(dict.fromkeys(passages))[:_MOST_PASSAGES])
    if advice:
        parts += ["**Next**", _block(advice)]
    if standing.verdict.halts:
        parts.append(_COMMANDS)
    return "\n\n".join(parts)


def _line(text: str) -> str:
    text = _inert(" ".join(text.split()))
    # The unseen character keeps `#7` from leaving a note on another issue, and `1.` from starting a list.
    text = _MARKUP.sub(lambda mark: f"\\{mark[0]}{_UNSEEN if mark[0] in '#!' else ''}", text)
    return text if text[:1].isalpha() else _UNSEEN + text


def _block(text: str) -> str:
    return f"```text\n{_inert(text)}\n```"


def _inert(text: str) -> str:
    cut = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]} … (cut)"
    lines = (
        "".join(each for each in line if each.isprintable() or each == "\t") for line in cut.splitlines()
    )
    return _ACTIVE.sub(_UNSEEN, "\n".join(lines))
