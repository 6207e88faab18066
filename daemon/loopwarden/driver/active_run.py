"""A run while this process drives it: its record, its warnings, and the commands that it starts."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec import Struct

from loopwarden.client import Client
from loopwarden.driver.daemon_api import DaemonApi, is_met
from loopwarden.driver.model import Approver, Listener, Note, RunPlan, StartingPoint
from loopwarden.driver.presence import leaving_word
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.errors import BadInput, Unreachable
from loopwarden.evidence.quoting import abridged, duration, last_words
from loopwarden.evidence.secrets import MASK, mask_secrets
from loopwarden.evidence.text import one_line
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.workspace.commands import (
    CANNOT_RUN,
    NOT_FOUND,
    TAG_VARIABLE,
    end_tagged,
    run_command,
    with_group_leader,
)
from loopwarden.workspace.contents import read_content
from loopwarden.workspace.trees import patch

FLOOD_MEGABYTES = 100

_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"(.*?)"|'(.*?)'|(\S+))""", re.MULTILINE
)
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|credential|salt|dsn", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")


class _Ended(Protocol):
    @property
    def verdict(self) -> Verdict: ...
    @property
    def summary(self) -> str: ...


R = TypeVar("R", bound=_Ended)


class CannotStart(BadInput):
    """The agent is missing, or an entry criterion, the set-up or the baseline check could not succeed."""


class SecretMask:
    """Masks the secret values of copied files, which a check may print with no name to identify them."""

    def __init__(self, files: Iterable[Path]) -> None:
        texts = (content.text or "" for content in map(read_content, files) if content)
        settings = (found.groups("") for text in texts for found in _SETTING.finditer(text))
        values = {value for name, *forms in settings if _is_secret(name, value := "".join(forms))}
        self._values = sorted(values, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return mask_secrets(self.values_in(text))

    def values_in(self, text: str) -> str:
        """Masks only the values from the files, and nothing that merely looks like a secret."""
        for value in self._values:
            text = text.replace(value, MASK)
        return text


def _is_secret(name: str, value: str) -> bool:
    return bool(_RANDOM.fullmatch(value) or (len(value) >= 6 and _SECRET_NAME.search(name)))


class ShellResult(Struct, frozen=True):
    exit_code: int
    output: str
    seconds: float
    cut_short: str | None = None
    """Why loopwarden ended the command, worded to follow "the command"."""
    timed_out: bool = False

    @property
    def never_ran(self) -> bool:
        return self.exit_code in (NOT_FOUND, CANNOT_RUN)

    @property
    def failed(self) -> bool:
        return bool(self.exit_code or self.cut_short)

    @property
    def ending(self) -> str:
        """How the command ended, worded to follow "the command"."""
        if self.never_ran:
            return f"was not found or could not be run (exit {self.exit_code})"
        return self.cut_short or f"exited with {self.exit_code}"


class ActiveRun:
    def __init__(
        self,
        plan: RunPlan,
        start: StartingPoint,
        record: RunRecord,
        settings: Settings,
        client: Client,
        listen: Listener,
        approve: Approver | None = None,
    ) -> None:
        self.plan, self.start, self.record = plan, start, record
        self.settings, self.listen, self.approve = settings, listen, approve
        self.runs = Runs(settings.state_dir)
        self.daemon = DaemonApi(client, plan, record)
        self.logs = self.runs.folder(record.id)
        self.folder = record.worktree.root / start.inside
        """Commands run here."""
        self.mask = SecretMask(
            start.repository / path for path in (*start.copies, str(start.inside / ".env"))
        )

    def save(self) -> None:
        self.runs.save(self.record)

    async def reporting_its_end(self, work: Awaitable[R]) -> R:
        """Awaits the run's work. The daemon learns how that ended, even if this process cannot tell it."""
        with leaving_word(self.settings.state_dir, self.daemon.ending("killed")) as leave:
            try:
                result = await work
            except asyncio.CancelledError:
                leave(self.daemon.ending("interrupted"))
                raise
            except Exception as error:
                leave(
                    self.daemon.ending("failed", self.mask(str(error))) if self.daemon.is_announced else None
                )
                raise
            ending = self.daemon.ending("done")
            if result.verdict is not Verdict.DONE:
                ending = self.daemon.ending("halted", result.summary)
            leave(ending)
            with contextlib.suppress(Unreachable):
                await self.daemon.end(ending)
                leave(None)
            return result

    def warn(self, text: str) -> None:
        """Shows the warning now, and keeps it for the final report."""
        if text not in self.record.notes:
            self.record.notes.append(text)
        self.listen(Note(text, warning=True))

    def diff_up_to(self, commit: str) -> str:
        """Everything that the run has changed, from its base to this snapshot."""
        return patch(self.record.worktree.root, self.record.base, commit)

    async def shell(
        self,
        command: str | Sequence[str],
        timeout: float | None = None,
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        isolated_in: Path | None = None,
    ) -> ShellResult:
        """Runs a command, masks the secrets in its output, and leaves none of its processes behind.

        The default time limit is the check's. With ``isolated_in``, the command runs in that folder and gets
        none of the run's variables.
        """
        folder = isolated_in or self.folder
        timeout = self.plan.check_timeout if timeout is None else timeout
        own = {"LOOPWARDEN_STATE_DIR": str(self.settings.state_dir), "LOOPWARDEN_RUN": self.record.id}
        variables = {**({} if isolated_in else self.plan.environment | own), **(environment or {})}
        try:
            ran = await run_command(
                with_group_leader(command),
                cwd=folder,
                timeout=timeout,
                env={**variables, "PWD": str(folder), TAG_VARIABLE: self.record.tag},
                stdin=None if stdin is None else stdin.encode(errors="replace"),
                most_bytes=FLOOD_MEGABYTES * 10**6,
            )
        finally:
            await asyncio.to_thread(end_tagged, self.record.tag)
        cause = None
        if ran.flooded:
            cause = f"flooded its output (over {FLOOD_MEGABYTES} MB) and was ended with its children"
        elif ran.timed_out:
            cause = f"did not finish in {duration(timeout)} and was ended with its children"
        return ShellResult(ran.exit_code, self.mask(ran.output), ran.seconds, cause, ran.timed_out)

    async def set_up(self) -> None:
        """Adds what is not committed: first the copies, then whatever the set-up commands make."""
        for path in self.start.copies if self.record.worktree.branch else ():
            self.record.worktree.copy_in(path)
        self.folder.mkdir(parents=True, exist_ok=True)
        for command in self.plan.setup:
            self.listen(Note(f"setting up: {command}"))
            await self._require("the set-up", command, self.plan.agent_timeout)

    async def check_entry(self) -> None:
        for command in self.plan.entry:
            await self._require("the entry criterion", command, self.plan.check_timeout)

    async def run_final_command(
        self, verdict: Verdict, rule: str | None, report: str | None = None
    ) -> LoopStatus | None:
        """Runs ``on_success`` or ``on_fail``. If ``on_success`` bears on the loop, returns its new status."""
        command = self.plan.on_success if verdict is Verdict.DONE else self.plan.on_fail
        values = {"VERDICT": verdict, "RULE": rule, "BRANCH": self.record.worktree.branch, "REPORT": report}
        variables = {f"LOOPWARDEN_{name}": value or "" for name, value in values.items()}
        error = output = ""
        if command and (ran := await self.shell(command, environment=variables)).failed:
            error, output = f"`{one_line(self.mask(command), 200)}` {ran.ending}", ran.output
            self.warn(f"{error}: {last_words(output, 300)}".removesuffix(": "))
        if verdict is Verdict.DONE and (command or is_met(await self.daemon.status())):
            return await self.daemon.finish(error, last_words(output, 700))
        return None

    async def _require(self, what: str, command: str, timeout: float) -> None:
        if (ran := await self.shell(command, timeout)).failed:
            raise CannotStart(f"{what} `{command}` {ran.ending}\n{abridged(ran.output, 2000)}".rstrip())
