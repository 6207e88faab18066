"""loopwarden's own commands: those that a stop leaves open, and those that only a person may give."""

import re

from loopwarden.evidence.shell.syntax import Invocation, names

PROGRAMS = frozenset(["loopwarden", "loop-detector"])

_RESERVED = names("resume extend wrong pause shutdown uninstall approve init import dashboard hook")
_RESERVED_VERBS = {
    "known": ("add", "remove"),
    "config": ("reload",),
    "watch": ("remove",),
    "service": ("uninstall",),
    "sinks": ("discard",),
    "card": ("approve", "revoke"),
    "inbox": ("approve", "retry", "dismiss", "resume", "extend"),
    "items": ("done", "block", "retry"),
}
_READING = names("check status explain report outcomes notices triage replay doctor diff receipt audit")
_EVENT_TYPE = re.compile(r"""type\\?["']?\s*:\s*\\?["'](\w+)""")
_REASON = re.compile(r"""reason\\?["']?\s*:\s*\\?["']\s*[^\s"'\\]""")
_ATTENDED = re.compile(r"""attended\\?["']?\s*:\s*true""")


def reads(call: Invocation) -> bool:
    """True for one of loopwarden's own commands that changes nothing, and so stays open during a stop."""
    words = _operands(call)
    if call.program == "loop-detector":
        return not call.has("--reset", "--track")
    if not words or call.has("--help", "-h"):
        return True
    return words[0] in _READING or (words[1:2] == ["list"] and words[0] not in _RESERVED)


def reserved(call: Invocation, whole_command: str) -> str | None:
    """Describe the loopwarden command if only a person may give it."""
    if reads(call):
        return None
    if call.program == "loop-detector":
        return "a reset with no reason" if call.has("--reset") else None
    verb, *rest = _operands(call)
    if verb in _RESERVED:
        return f"`loopwarden {verb}`"
    if second := next((word for word in rest[:2] if word in _RESERVED_VERBS.get(verb, ())), None):
        return f"`loopwarden {verb} {second}`"
    if verb == "reset" and not _reason(call).strip():
        return "a reset with no reason"
    return _emitted(whole_command) if verb == "emit" else None


def _operands(call: Invocation) -> list[str]:
    pairs = zip(call.words, call.arguments, strict=False)
    return [word for before, word in pairs if not word.startswith("-") and before != "--config"]


def _reason(call: Invocation) -> str:
    for word, following in zip(call.arguments, [*call.arguments[1:], ""], strict=False):
        if word == "--reason" or word.startswith("--reason="):
            return word.partition("=")[2] if "=" in word else following
    return ""


def _emitted(command: str) -> str | None:
    types = _EVENT_TYPE.findall(command)
    if not types:
        return "`loopwarden emit` with events that the command does not show"
    for kind in ("resume", "extend", "known", "approve", "wrong"):
        if kind in types:
            return f"emitting `{kind}`"
    if types.count("reset") > len(_REASON.findall(command)):
        return "a reset with no reason"
    return "emitting an attended prompt" if _ATTENDED.search(command) else None
