"""Errors that a user can act on, each with the exit code that scripts see.

Codes 1, 2 and 3 are verdicts, so no error uses them. The rest follow sysexits.h.
"""

__all__ = ["BadInput", "BadSettings", "CannotWrite", "LoopwardenError", "Unreachable", "UsageError"]


class LoopwardenError(Exception):
    """Shown as one message with no traceback: it names the cause and, if there is one, the cure."""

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
