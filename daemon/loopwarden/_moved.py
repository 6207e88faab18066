"""Keeps the import paths of earlier releases working, with a ``DeprecationWarning``."""

import sys
import warnings
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES: dict[str, tuple[str, ...]] = {
    "rules.calls": ("tracking.worktree.calls",),
    "rules.checks": ("tracking.worktree.checks",),
    "rules.clocks": ("tracking.worktree.clocks", "rules.time_spent"),
    "rules.contracts": ("tracking.worktree.contracts",),
    "rules.coverage": ("tracking.coverage",),
    "rules.denial": ("tracking.worktree.intents",),
    "rules.documents": ("tracking.documents",),
    "rules.iterations": ("tracking.worktree.iterations",),
    "rules.paths": ("tracking.paths", "evidence.files"),
    "rules.presence": ("tracking.worktree.presence",),
    "rules.progress": ("tracking.progress",),
    "rules.recovery": ("tracking.worktree.recovery",),
    "rules.results": ("tracking.worktree.runs",),
    "rules.same_output": ("rules.same_failure",),
    "rules.saves": ("tracking.worktree.edits",),
    "rules.standing": ("tracking.episodes", "rules.verdicts"),
    "rules.step": ("tracking.step",),
    "rules.terms": ("tracking.preconditions",),
    "rules.turns": ("tracking.worktree.turns",),
}
"""Each module that is gone, and the modules that do its job now."""

NAMES: dict[str, str] = {}
"""The functions and classes of those modules that have a new name."""


class MovedModules:
    """A finder and loader. Inheriting from ``importlib.abc`` would slow every command's start."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        old = name.removeprefix("loopwarden.")
        if old == name or old not in MODULES:
            return None
        is_package = any(other.startswith(f"{old}.") for other in MODULES)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        successors = [f"loopwarden.{new}" for new in MODULES[module.__name__.removeprefix("loopwarden.")]]
        warnings.warn(
            f"{module.__name__} has moved to {' and '.join(successors)}", DeprecationWarning, stacklevel=2
        )
        for successor in reversed(successors):
            offered = vars(import_module(successor))
            vars(module).update({name: thing for name, thing in offered.items() if not name.startswith("__")})
            vars(module).update({old: offered[new] for old, new in NAMES.items() if new in offered})


def install() -> None:
    """Python asks this finder last, so only for a module that has no file."""
    sys.meta_path.append(MovedModules())
