"""Runs the commands of one run, each with a time limit and with nothing left behind."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.evidence.quoting import duration
from loopwarden.evidence.secrets import MASK, mask_secrets
from loopwarden.workspace import processes
from loopwarden.workspace.commands import CANNOT_RUN, NOT_FOUND, run_command
from loopwarden.workspace.contents import read_content

_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"(.*?)"|'(.*?)'|(\S+))""", re.MULTILINE
)
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|credential|salt|dsn", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")


class SecretMask:
    """A check can print a value with no name beside it, where its shape alone does not give it away."""

    def __init__(self, files: Iterable[Path]) -> None:
        texts = (content.text or "" for content in map(read_content, files) if content)
        settings = (found.groups("") for text in texts for found in _SETTING.finditer(text))
        values = {value for name, *forms in settings if _is_secret(name, value := "".join(forms))}
        self._values = sorted(values, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return mask_secrets(self.values_in(text))

    def values_in(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text


def _is_secret(name: str, value: str) -> bool:
    return bool(_RANDOM.fullmatch(value) or (len(value) >= 6 and _SECRET_NAME.search(name)))


FLOOD_MEGABYTES = 100


class ShellResult(Struct, frozen=True):
    exit_code: int
    output: str
    seconds: float
    cut_short: str | None = None
    """Why loopwarden ended it, as the rest of a sentence about it."""
    timed_out: bool = False

    @property
    def never_ran(self) -> bool:
        return self.exit_code in (NOT_FOUND, CANNOT_RUN)

    @property
    def ending(self) -> str:
        if self.never_ran:
            return f"was not found or could not be run (exit {self.exit_code})"
        return self.cut_short or f"exited with {self.exit_code}"


class Shell:
    def __init__(self, folder: Path, environment: Mapping[str, str], mark: str, mask: SecretMask) -> None:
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
    ) -> ShellResult:
        """``apart`` is another folder to run in, with nothing of the run in the environment."""
        folder = apart or self.folder
        variables = {**({} if apart else self._environment), **(environment or {})}
        try:
            finished = await run_command(
                processes.with_group_leader(command),
                cwd=folder,
                timeout=timeout,
                env={**variables, "PWD": str(folder), processes.TAG_VARIABLE: self._mark},
                stdin=None if stdin is None else stdin.encode(errors="replace"),
                most_bytes=FLOOD_MEGABYTES * 10**6,
            )
        finally:
            await asyncio.to_thread(processes.end_tagged, self._mark)
        cause = None
        if finished.flooded:
            cause = f"flooded its output (over {FLOOD_MEGABYTES} MB) and was ended with its children"
        elif finished.timed_out:
            cause = f"did not finish in {duration(timeout)} and was ended with its children"
        return ShellResult(
            finished.exit_code, self.mask(finished.output), finished.seconds, cause, finished.timed_out
        )
