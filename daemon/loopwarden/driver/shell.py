"""Runs the commands of one run, with a time limit, with secrets masked, and with no process left behind."""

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

FLOOD_MEGABYTES = 100

_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"(.*?)"|'(.*?)'|(\S+))""", re.MULTILINE
)
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|credential|salt|dsn", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}")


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


class Shell:
    def __init__(self, folder: Path, environment: Mapping[str, str], tag: str, mask: SecretMask) -> None:
        self.folder = folder
        self.mask = mask
        self._environment = environment
        self._tag = tag

    async def run(
        self,
        command: str | Sequence[str],
        timeout: float,
        *,
        stdin: str | None = None,
        environment: Mapping[str, str] | None = None,
        isolated_in: Path | None = None,
    ) -> ShellResult:
        """With ``isolated_in``, the command runs in that folder and gets none of the run's variables."""
        folder = isolated_in or self.folder
        variables = {**({} if isolated_in else self._environment), **(environment or {})}
        try:
            result = await run_command(
                processes.with_group_leader(command),
                cwd=folder,
                timeout=timeout,
                env={**variables, "PWD": str(folder), processes.TAG_VARIABLE: self._tag},
                stdin=None if stdin is None else stdin.encode(errors="replace"),
                most_bytes=FLOOD_MEGABYTES * 10**6,
            )
        finally:
            await asyncio.to_thread(processes.end_tagged, self._tag)
        cause = None
        if result.flooded:
            cause = f"flooded its output (over {FLOOD_MEGABYTES} MB) and was ended with its children"
        elif result.timed_out:
            cause = f"did not finish in {duration(timeout)} and was ended with its children"
        return ShellResult(
            result.exit_code, self.mask(result.output), result.seconds, cause, result.timed_out
        )
