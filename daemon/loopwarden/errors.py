"""Errors that a user can act on, each with the exit code that scripts see.

Codes 1, 2 and 3 are verdicts, so no error uses them. The rest follow sysexits.h.
"""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["BadInput", "BadSettings", "CannotWrite", "LoopwardenError", "Unreachable", "UsageError"]


class LoopwardenError(Exception):
    """An error that is shown as one message, with no traceback. It names the cause and any cure."""

    exit_code = 70


class UsageError(LoopwardenError):
    exit_code = 64


class BadInput(LoopwardenError):
    exit_code = 65


class Unreachable(LoopwardenError):
    """The daemon, the store or a forge cannot be used now. Trying again later may work."""

    exit_code = 69


class CannotWrite(Unreachable):
    """A file cannot be written, as when its disk is full."""


class BadSettings(LoopwardenError):
    exit_code = 78


@contextmanager
def explaining_os_errors(failure: str, kind: type[LoopwardenError] = BadInput) -> Iterator[None]:
    """Raise an ``OSError`` as ``kind``, such as "cannot read x.log: Permission denied"."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader of a pipe has left, which has an exit code of its own.
    except OSError as error:
        raise kind(f"{failure}: {error.strerror}") from None
