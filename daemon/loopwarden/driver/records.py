"""Stores each run's record in the state folder, with enough to resume, show, restore or clean it up."""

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
    """Another process is working in the run's worktree."""


class AgentTurn(Struct, frozen=True, kw_only=True):
    """The agent's part of the iteration under way."""

    finished: bool = False
    last_words: str = msgspec.field(default="", name="said")
    faults: tuple[str, ...] = ()
    seconds: float = 0.0
    timed_out: bool = False


class RunRecord(Struct, kw_only=True):
    format: int = FORMAT
    id: str
    key: str
    """A digest of the plan, by which the same command finds its earlier run."""
    loop: str
    goal: str
    worktree: Worktree
    tag: str = msgspec.field(name="mark")
    """A random value in the environment of every process that the run starts."""
    max: int
    base: str
    head: str
    """The latest snapshot."""
    started: float
    updated: float = 0.0
    prepared: bool = False
    turn: AgentTurn | None = None
    unsent: Checkpoint | None = None
    """A checkpoint is stored here before its events are sent, so a resumed run sends the same ones."""
    checkpoints: list[Checkpoint] = []
    current: int = 0
    """The checkpoint that the files match: the last one, or the one that was restored."""
    best: int = 0
    outages: int = 0
    agent_times: list[tuple[float, float | None]] = []
    """When each agent started and ended, since the worktree was last built. An interrupted one has no end."""
    advice: str = ""
    """Text for the next prompt, after a recovery."""
    notes: list[str] = []
    verdict: Verdict | None = None
    """None until the run has ended."""
    idle_since: float | None = None
    """When the run first left its worktree alone. A file that changed later may be a person's work."""
    replaced: tuple[str, int] | None = None
    """The snapshot that the last restore replaced, and the value of ``current`` at that time."""
    replaced_files: list[Path] = []
    """Folders with copies of the replaced files that this snapshot does not hold exactly."""
    earlier_files: list[Path] = []
    """Folders with the earlier content of files that work in place changed, and that no snapshot holds."""
    bundles: dict[str, str] = {}
    """Maps each git bundle to the nested repository that lost those commits during work in place."""

    @property
    def iterations_left(self) -> int:
        return self.max + 1 - len(self.checkpoints)

    def agent_was_at_work(self, moment: float) -> bool:
        return any(began <= moment <= (ended or moment) for began, ended in self.agent_times)


class Runs:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    def folder(self, run: str) -> Path:
        """The folder for the run's record, prompts and logs."""
        return self.state_dir / "runs" / run

    def keep_in(self, record: RunRecord) -> Path:
        """The path of a new folder for files that must outlive the run. loopwarden never removes it."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}-{record.id}"
        return self.state_dir / "kept" / name

    def new(self, plan: RunPlan, repository: Path, base: str) -> RunRecord:
        """Makes a record without storing it."""
        words = re.findall("[a-z0-9]+", mask_secrets(plan.name or plan.goal).lower())
        run = f"{'-'.join(words)[:32].strip('-') or 'run'}-{secrets.token_hex(3)}"
        home = self.state_dir.resolve() / "worktrees" / run
        branch = RUN_BRANCH_PREFIX + run
        worktree = plan.worktree or Worktree.at(home, repository, None if plan.in_place else branch)
        # The run needs a loop of its own even in place, or its `done` would close the user's loop.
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
        """Returns None if the record is missing, damaged or of a newer format."""
        try:
            stored = json.loads((self.folder(run) / "run.json").read_text())
            record = msgspec.convert(stored, RunRecord, dec_hook=lambda kind, text: kind(text))
        except (OSError, ValueError, msgspec.ValidationError):
            return None
        return record if record.format <= FORMAT else None

    def require(self, run: str) -> RunRecord:
        if (record := self.load(run)) is None:
            raise BadInput(f"no run is named {run!r}")
        return record

    def all(self) -> list[RunRecord]:
        """Every run, oldest first."""
        records = (self.load(file.parent.name) for file in self.state_dir.glob("runs/*/run.json"))
        return sorted(filter(None, records), key=lambda record: record.started)

    def latest_of(self, plan: RunPlan) -> RunRecord | None:
        key = key_of(plan)
        return next((record for record in reversed(self.all()) if record.key == key), None)

    def within(self, folder: Path) -> list[RunRecord]:
        """The runs of the repository or the worktree that holds the folder."""
        root = Places().locate(folder).root
        return [each for each in self.all() if root in (each.worktree.repository, each.worktree.root)]

    def guests_of(self, record: RunRecord) -> list[RunRecord]:
        """The runs of a work list's items, which work in the worktree that this run made."""
        if record.worktree.home.name != record.id:
            return []
        return [each for each in self.all() if each.worktree == record.worktree and each.id != record.id]

    def find(self, name: str | None, folder: Path) -> RunRecord:
        """Finds a run by id, branch or loop. The default is the repository's latest run, or its work list."""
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
        """Locks the worktree against other processes. The kernel frees the lock if this process is killed."""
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
    """A digest of the place, the contract and the agent. Time-outs and the like may differ on resuming."""
    place = (plan.folder.resolve(), plan.name, plan.base, plan.in_place, plan.worktree, plan.setup, plan.copy)
    contract = (plan.goal, plan.check, plan.kind, plan.budget, plan.allow, plan.score, plan.verification)
    return _digest((place, contract, plan.agent))


def jsonable(value: object) -> Any:
    """Converts a record for the standard ``json``, which unlike msgspec can encode any file name."""
    return msgspec.to_builtins(value, enc_hook=os.fspath)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(jsonable(value)).encode()).hexdigest()[:24]
