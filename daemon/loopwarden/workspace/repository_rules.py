"""Reads a repository's ``.loopwarden.toml``, which sets limits and turns rules off, everywhere or by path.

A cloned repository's file is untrusted, so it can hold only numbers, names and patterns.
"""

import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadSettings
from loopwarden.locations import read_config
from loopwarden.model.bounded import touch
from loopwarden.model.limits import Limits
from loopwarden.model.names import RULES_FILE, folder_name, run_named_in
from loopwarden.model.policy import LimitsByPath, Overrides
from loopwarden.settings import Settings, explain
from loopwarden.workspace.contents import status_of
from loopwarden.workspace.git import gitignore_spec
from loopwarden.workspace.places import Places, path_named, printable_name

Model = TypeVar("Model", bound=BaseModel)

_LARGEST_BYTES = 64 * 1024
_MOST_WILDCARDS = 4
"""The time that a pattern takes to match grows exponentially with its wildcards."""
_MOST_FILES = 1000
_MOST_FAULTS = 5


def _checked_pattern(text: str) -> str:
    if len(re.findall(r"\*+", text)) > _MOST_WILDCARDS:
        raise ValueError(f"a pattern may have at most {_MOST_WILDCARDS} wildcards")
    try:
        gitignore_spec([text])
    except (ValueError, re.error):
        raise ValueError("it is not a pattern as .gitignore has them") from None
    return text


class _Rules(Limits):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _local_only(cls, values: Any) -> Any:
        if isinstance(values, dict) and "forge" in values:
            raise ValueError("`forge` belongs in the daemon's settings, since a pull request has no worktree")
        return values

    def over(self, limits: Limits) -> Limits:
        """Applies this table on top of ``limits``. It can turn more rules off, but none back on."""
        given = {name: getattr(self, name) for name in self.model_fields_set - {"match"}}
        return limits.model_copy(update=given | {"off": tuple(dict.fromkeys(limits.off + self.off))})


class _PathRules(_Rules):
    match: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_checked_pattern)]],
        Field(min_length=1, max_length=50),
    ]


class RulesFile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    rules: _Rules = _Rules()
    paths: Annotated[list[_PathRules], Field(max_length=50)] = []

    @model_validator(mode="before")
    @classmethod
    def _limits_have_a_table(cls, values: Any) -> Any:
        if isinstance(values, dict) and (stray := sorted(values.keys() & Limits.model_fields.keys())):
            raise ValueError(f"`{stray[0]}` belongs under a line that says [rules]")
        return values

    def over(self, limits: Limits) -> LimitsByPath:
        whole = self.rules.over(limits)
        sections = [(gitignore_spec(section.match), section) for section in self.paths]

        def limits_for(path: str | None) -> Limits:
            found = whole
            for spec, section in sections:
                if path and spec.match_file(path):
                    found = section.over(found)
            return found

        return limits_for

    def for_all(self, limits: Limits) -> Overrides:
        """Applies this one file to every loop, as a replay does."""
        by_path = self.over(limits)
        return lambda loops: dict.fromkeys(loops, by_path)

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


def read_rules(file: Path) -> RulesFile | None:
    """Returns None if there is no such file. Raises BadSettings, naming the file, the key and the cause."""
    if (status := status_of(file)) is None:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise BadSettings(f"{printable_name(file)}: it is not a regular file")
    if status.st_size > _LARGEST_BYTES:
        raise BadSettings(f"{printable_name(file)}: it is larger than {_LARGEST_BYTES // 1024} KB")
    try:
        return parse_as(RulesFile, read_config(file), printable_name(file))
    except RecursionError:
        raise BadSettings(f"{printable_name(file)}: it is nested too deeply") from None


def parse_as(model: type[Model], values: object, origin: str) -> Model:
    """Raises BadSettings with the first few faults, each cut short, because the values are untrusted."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = explain(error, model, lambda _: origin).split("\n")
        raise BadSettings("\n".join(fault[:400] for fault in faults[:_MOST_FAULTS])) from None


def rules_here() -> Path:
    """The path of the rules file for the current folder's worktree. The file need not exist."""
    try:
        return Places().locate(Path.cwd()).root / RULES_FILE
    except FileNotFoundError:  # The current folder was removed.
        return Path(RULES_FILE)


def copy_for_run(state_dir: Path, run: str) -> Path:
    """The path of the copy made when a run began. The run is judged by it, so its agent cannot relax it."""
    return state_dir / "runs" / run / RULES_FILE


class _LoadedRules(NamedTuple):
    signature: tuple[int, ...]
    rules: RulesFile | None = None
    limits: LimitsByPath | None = None


class RepositoryRules:
    """Finds each loop's file, and reads it again whenever it has changed."""

    def __init__(
        self, settings: Settings, report: Callable[[Path, str | None], None], *, any_machine: bool = False
    ) -> None:
        """Each time a file is read, ``report`` is called with its error, or with None.

        With ``any_machine``, the folders of other machines' loops are looked for on this machine too.
        """
        self._any_machine = any_machine
        self._settings = settings
        self._report = report
        self._places = Places()
        self._loaded: dict[Path, _LoadedRules] = {}

    def for_loops(self, loops: Iterable[str]) -> dict[str, LimitsByPath]:
        """Returns the limits of each loop that has a file, in the form of ``Policy.overrides``."""
        loaded = ((loop, self._load(self._file_of(loop))) for loop in set(loops))
        return {loop: each.limits for loop, each in loaded if each and each.limits}

    def of(self, loop: str) -> RulesFile | None:
        loaded = self._load(self._file_of(loop))
        return loaded.rules if loaded else None

    def refresh(self) -> None:
        """Reads the changed files again, so that their errors are reported without waiting for an event."""
        for file in list(self._loaded):
            self._load(file)

    def _file_of(self, loop: str) -> Path | None:
        if (folder := folder_name(loop)) is None or not (self._any_machine or self._places.is_here(folder)):
            return None
        if run := run_named_in(loop):
            return copy_for_run(self._settings.state_dir, run)
        return path_named(folder.path) / RULES_FILE

    def _load(self, file: Path | None) -> _LoadedRules | None:
        if file is None:
            return None
        status, known = status_of(file), self._loaded.get(file)
        signature = (status.st_ino, status.st_size, status.st_ctime_ns) if status else ()
        if known and known.signature == signature:
            return known
        try:
            rules, fault = read_rules(file), None
        except BadSettings as error:
            rules, fault = None, f"{error}; the file is left out until it is mended".replace("\n", "; ")
        self._report(file, fault)
        loaded = _LoadedRules(signature, rules, rules.over(self._settings.rules) if rules else None)
        touch(self._loaded, file, loaded, _MOST_FILES)
        return loaded


def start(runtime: Runtime) -> None:
    def report(file: Path, fault: str | None) -> None:
        name = f"rules:{printable_name(file.parent)}"
        if fault or name in runtime.health:
            runtime.report(name, fault is None, fault or "", vital=False)

    rules = RepositoryRules(runtime.settings, report)
    runtime.provide(rules)
    runtime.engine.overrides = rules.for_loops
