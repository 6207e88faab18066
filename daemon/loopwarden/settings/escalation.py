"""The ``[escalation]`` settings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from loopwarden.model.report import ProblemClass
from loopwarden.settings.section import Duration, PartName, Section

OWNER = "owner"
"""The collaborator that needs no settings: whoever started the work."""


class CollaboratorSettings(Section):
    contact: str | None = None
    """How to reach a person or a team. It is shown in the package."""
    command: str | None = Field(None, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")
    """A shell command that takes the prompt on standard input and prints an answer."""


class EscalationSettings(Section):
    collaborators: dict[PartName, CollaboratorSettings] = {}
    """The people, teams and commands that can help, by name."""
    choice: dict[ProblemClass | Literal["default"], list[PartName]] = {}
    """For a class of problem, or `default`: the first choice and the fallback."""
    ask_on: list[Literal["stop", "escalate"]] = []
    """The verdicts on which a first choice that is a command is asked automatically."""
    timeout: Duration = 10 * 60
    """How long a command may take to answer."""
    keep_solutions: Duration = 365 * 86400
    """How long a recorded solution is offered."""

    @model_validator(mode="after")
    def _names_its_collaborators(self) -> Self:
        for kind, names in self.choice.items():
            if not 1 <= len(names) <= 2:
                raise ValueError(f"choice.{kind}: name a first choice and at most one fallback")
            for name in names:
                if name != OWNER and name not in self.collaborators:
                    raise ValueError(f"choice.{kind}: no collaborator is named {name!r}")
        if self.ask_on and not any(each.command for each in self.collaborators.values()):
            raise ValueError("`ask_on` needs a collaborator with a `command`")
        return self

    def chosen_for(self, kind: ProblemClass) -> list[str]:
        """The first choice, and the fallback if there is one."""
        default = self.choice.get("default") or list(self.collaborators)
        return list(dict.fromkeys([*self.choice.get(kind, []), *default, OWNER]))[:2]
