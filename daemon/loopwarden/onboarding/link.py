"""One thing that ``doctor`` has looked at."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: Literal["ok", "warn", "broken"]
    detail: str
    mend: str = ""
