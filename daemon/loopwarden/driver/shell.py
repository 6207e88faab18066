"""Runs the commands of one run, each with a time limit and with nothing left behind."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.driver.masking import Mask
from loopwarden.reports.quoting import duration
from loopwarden.workspace import descendants
from loopwarden.workspace.commands import CANNOT_RUN, NOT_FOUND, run_command

FLOOD_MEGABYTES = 100


class Ran(Struct, frozen=True):
    exit_code: int
    output: str
    seconds: float
    cut_short: str | None = None
    """Why loopwarden ended it, as the rest of a sentence about it."""

    @property
    def never_ran(self) -> bool:
        return self.exit_code in (NOT_FOUND, CANNOT_RUN)

    @property
    def ending(self) -> str:
        if self.never_ran:
            return f"was not found or could not be run (exit {self.exit_code})"
        return self.cut_short or f"exited with {self.exit_code}"


class Shell:
    def __init__(self, folder: Path, environment: Mapping[str, str], mark: str, mask: Mask) -> None:
        self.folder = folder
        self.mask = mask
        self._environment = environment
        self._mark = mark

    async def run(
        self,
        command: str | Sequence[str],
        timeout: float,
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        apart: Path | None = None,
    ) -> Ran:
        """``apart`` is another folder to run in, with nothing of the run in the environment."""
        folder = apart or self.folder
        variables = {**({} if apart else self._environment), **(environment or {})}
        try:
            finished = await run_command(
                descendants.under_a_leader(command),
                cwd=folder,
                timeout=timeout,
                env={**variables, "PWD": str(folder), descendants.VARIABLE: self._mark},
                stdin=None if stdin is None else stdin.encode(errors="replace"),
                most_bytes=FLOOD_MEGABYTES * 10**6,
            )
        finally:
            await asyncio.to_thread(descendants.end_marked, self._mark)
        cause = None
        if finished.flooded:
            cause = f"flooded its output (over {FLOOD_MEGABYTES} MB) and was ended with its children"
        elif finished.timed_out:
            cause = f"did not finish in {duration(timeout)} and was ended with its children"
        return Ran(finished.exit_code, self.mask(finished.output), finished.seconds, cause)
