"""The daemon's parts, such as ``sink:pager`` or ``agents:mail``: their plain names and their health."""

from dataclasses import dataclass
from typing import Literal

_TITLES = {
    "agents:mail": "notices for agents",
    "agents:missed-calls": "hook calls made while the daemon was away",
    "agents:schedules": "scheduled prompts for agents",
    "agents:sessions": "agents' sessions",
    "agents:unattended": "escalation of unattended stops",
    "agents:waking": "waking of agents",
    "deadlines": "time limits",
    "errands": "postponed calls to",
    "escalations": "timing of reminders",
    "events": "input stream",
    "expiry": "removal of old loops",
    "forge": "calls to",
    "health": "notices of faults",
    "links": "links between folders and pull requests",
    "poll": "polling of",
    "reports:asking": "advice for reports",
    "reports:expiry": "removal of old reports",
    "reports:solutions": "recorded solutions",
    "retention": "trimming of the stored history",
    "retention:notices": "trimming of old notices",
    "retention:outcomes": "trimming of old outcomes",
    "rules": "rules of",
    "runs": "noticing of killed runs",
    "signature": "webhook signatures of",
    "token": "token of",
    "versions": "removal of old file versions",
}


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: Literal["ok", "warn", "broken"]
    detail: str
    mend: str = ""


def ok(name: str, detail: str) -> Diagnosis:
    return Diagnosis(name, "ok", detail)


def warn(name: str, detail: str, mend: str = "") -> Diagnosis:
    return Diagnosis(name, "warn", detail, mend)


def broken(name: str, detail: str, mend: str) -> Diagnosis:
    return Diagnosis(name, "broken", detail, mend)


def title_of(part: str) -> str:
    family, _, name = part.partition(":")
    if family == "sink":
        name = name.partition(":")[0]  # What follows is one of its tasks.
    return _TITLES.get(part) or f"{_TITLES.get(family, family)} {name}".strip()
