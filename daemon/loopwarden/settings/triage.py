"""`[[triage.patterns]]`: what users teach triage about their own tools."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from loopwarden.model.triage import Pattern, Stage
from loopwarden.settings.section import Section


class PatternSettings(Section):
    """One tool, outage or kind of noise. Each expression is searched for in one line at a time."""

    name: str = Field(min_length=1)
    """Shown as the tool."""
    failure: str | None = None
    """Matches a line that reports a failure. Its groups `id` and `message` are used, where it has them."""
    success: str | None = None
    """Matches the line that says that all is well."""
    noise: str | None = None
    """Matches text, in any tool's messages, that changes from run to run."""
    stage: Stage = "test"
    """The stage of what `failure` finds."""
    category: Literal["code", "infrastructure", "flaky"] = "code"
    """The category of what `failure` finds."""

    @field_validator("failure", "success", "noise")
    @classmethod
    def _is_an_expression(cls, value: str | None) -> str | None:
        try:
            if value is not None and re.search(value, ""):
                raise ValueError("it matches an empty line, so it would match every output")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return value

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.failure or self.success or self.noise):
            raise ValueError("a pattern needs `failure`, `success` or `noise`")
        return self

    def compiled(self) -> Pattern:
        failure, success, noise = (
            re.compile(e) if e else None for e in (self.failure, self.success, self.noise)
        )
        return Pattern(
            name=self.name,
            failure=failure,
            success=success,
            noise=noise,
            stage=self.stage,
            category=self.category,
        )


class TriageSettings(Section):
    """How the output of checks is read."""

    patterns: list[PatternSettings] = Field(default_factory=list)
    """Your own tools, outages and noise."""

    def compiled(self) -> tuple[Pattern, ...]:
        return tuple(pattern.compiled() for pattern in self.patterns)
