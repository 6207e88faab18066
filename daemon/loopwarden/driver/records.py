"""A run's record in the state folder: enough to resume it, show it, restore it and clean it up."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from loopwarden.driver.model import Checkpoint, RunPlan
from loopwarden.errors import BadInput
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.model.names import RUN_BRANCH_PREFIX, folder_name, short
from loopwarden.model.outcomes import Verdict
from loopwarden.workspace.contents import replacing
from loopwarden.workspace.places import Places, printable_name
from loopwarden.workspace.snapshots import Worktree

FORMAT = 1


class RunBusy(BadInput):
    pass


class AgentTurn(Struct, frozen=True, kw_only=True):
    """The agent's part of the iteration under way."""

    finished: bool = False
    said: str = ""
    faults: tuple[str, ...] = ()
    seconds: float = 0.0
    timed_out: bool = False


class RunRecord(Struct, kw_only=True):
    format: int = FORMAT
    id: str
    key: str
    """Equal for the runs of one command."""
    loop: str
    goal: str
    worktree: Worktree
    tag: str = msgspec.field(name="mark")
    """In the environment of every process that the run starts."""
    max: int
    base: str
    head: str
    """The latest snapshot."""
    started: float
    updated: float = 0.0
    prepared: bool = False
    turn: AgentTurn | None = None
    unsent: Checkpoint | None = None
    """Stored before its events go out, so that a resumed run repeats exactly those."""
    checkpoints: list[Checkpoint] = []
    current: int = 0
    """The checkpoint that the files stand at: the last, or the one restored."""
    best: int = 0
    outages: int = 0
    agent_times: list[tuple[float, float | None]] = []
    """When agents were at work, since the worktree was last made. One that was interrupted has no end."""
    advice: str = ""
    """For the next prompt, after a recovery."""
    notes: list[str] = []
    verdict: Verdict | None = None
    """None until the run has ended."""
    idle_since: float | None = None
    """When the run first left its worktree alone. A file that changed later may be a person's work."""
    replaced: tuple[str, int] | None = None
    """The snapshot that the last restore replaced, and the checkpoint that the files then stood at."""
    replaced_files: list[Path] = []
    """Folders with what the last restore replaced, where that snapshot does not hold it exactly."""
    earlier_files: list[Path] = []
    """Folders with the earlier content of files that work in place changed, and that no snapshot holds."""
    bundles: dict[str, str] = {}
    """For each bundle of commits that work in place removed, the nested repository that had them."""

    def agent_was_at_work(self, moment: float) -> bool:
        return any(began <= moment <= (ended or moment) for began, ended in self.agent_times)


class Runs:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    def folder(self, run: str) -> Path:
        """For its record, its prompts and its logs."""
        return self.state_dir / "runs" / run

    def keep_in(self, record: RunRecord) -> Path:
        """The name of a new folder for files that must outlive the run. loopwarden never removes it."""
        return (
            self.state_dir / "kept" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}-{record.id}"
        )

    def new(self, plan: RunPlan, repository: Path, base: str) -> RunRecord:
        """Nothing is stored yet."""
        words = re.findall("[a-z0-9]+", mask_secrets(plan.name or plan.goal).lower())
        run = f"{'-'.join(words)[:32].strip('-') or 'run'}-{secrets.token_hex(3)}"
        home = self.state_dir.resolve() / "worktrees" / run
        branch = RUN_BRANCH_PREFIX + run
        worktree = plan.worktree or Worktree.at(home, repository, None if plan.in_place else branch)
        # Never the name of the user's own loop, which `done` would close.
        name = folder_name(Places().locate(repository).loop)
        assert name is not None
        return RunRecord(
            id=run,
            key=key_of(plan),
            loop=str(name._replace(path=printable_name(worktree.root), branch=branch)),
            goal=mask_secrets(plan.goal),
            worktree=worktree,
            tag=secrets.token_hex(16),
            max=plan.max,
            base=base,
            head=base,
            started=time.time(),
        )

    def save(self, record: RunRecord) -> None:
        record.updated = time.time()
        with replacing(self.folder(record.id) / "run.json") as draft:
            draft.write(json.dumps(jsonable(record)).encode())

    def load(self, run: str) -> RunRecord | None:
        """None also for a record that is damaged, or of a newer format."""
        try:
            stored = json.loads((self.folder(run) / "run.json").read_text())
            record = msgspec.convert(stored, RunRecord, dec_hook=lambda kind, text: kind(text))
        except (OSError, ValueError, msgspec.ValidationError):
            return None
        return record if record.format <= FORMAT else None

    def all(self) -> list[RunRecord]:
        """Oldest first."""
        records = (self.load(file.parent.name) for file in self.state_dir.glob("runs/*/run.json"))
        return sorted(filter(None, records), key=lambda record: record.started)

    def latest_of(self, plan: RunPlan) -> RunRecord | None:
        key = key_of(plan)
        return next((record for record in reversed(self.all()) if record.key == key), None)

    def within(self, folder: Path) -> list[RunRecord]:
        """The runs of the repository, or of the worktree, that holds the folder."""
        root = Places().locate(folder).root
        return [each for each in self.all() if root in (each.worktree.repository, each.worktree.root)]

    def guests_of(self, record: RunRecord) -> list[RunRecord]:
        """The runs of a work list's items, which go on in the worktree that this run made."""
        made_it = record.worktree.home.name == record.id
        return [
            each
            for each in self.all()
            if made_it and each.worktree == record.worktree and each.id != record.id
        ]

    def find(self, name: str | None, folder: Path) -> RunRecord:
        """By its id, branch or loop; with no name, the repository's latest run, or that run's work list."""
        if name is None:
            if found := self.within(folder):
                return next(each for each in found if each.worktree == found[-1].worktree)
            raise BadInput("this repository has no run; start one with `loopwarden run`")
        for record in self.all():
            if name in (record.id, RUN_BRANCH_PREFIX + record.id, record.loop, short(record.loop)):
                return record
        here = ", ".join(record.id for record in self.within(folder)[-10:])
        raise BadInput(f"no run is named {name!r}" + (f"; this repository has {here}" if here else ""))

    @contextlib.contextmanager
    def holding(self, record: RunRecord) -> Iterator[None]:
        """One process at a time works in a worktree. The kernel frees the lock of one that is killed."""
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder(record.id).mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.lock_of(record.worktree).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with contextlib.suppress(OSError):
                    self.folder(record.id).rmdir()
                raise RunBusy(f"a run is still at work in {record.worktree.root}") from None
            record.idle_since = record.idle_since or record.updated or None
            yield

    def lock_of(self, worktree: Worktree) -> Path:
        return self.state_dir / "runs" / f"{_digest(str(worktree.root))}.lock"


def key_of(plan: RunPlan) -> str:
    """The contract, and who works on it where. Time-outs and the like may change between two starts."""
    place = (plan.folder.resolve(), plan.name, plan.base, plan.in_place, plan.worktree, plan.setup, plan.copy)
    contract = (plan.goal, plan.check, plan.kind, plan.budget, plan.allow, plan.score, plan.verification)
    return _digest((place, contract, plan.agent))


def jsonable(value: object) -> Any:
    """A record as the standard ``json`` takes it, which can spell any file's name."""
    return msgspec.to_builtins(value, enc_hook=os.fspath)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(jsonable(value)).encode()).hexdigest()[:24]


def load_run(runs: Runs, run: str) -> RunRecord:
    if (record := runs.load(run)) is None:
        raise BadInput(f"no run is named {run!r}")
    return record
