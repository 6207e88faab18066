"""A process that works for this one. A thread would not do, since it shares the interpreter's lock."""

import operator
import os
import pickle
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from loopwarden.errors import LoopwardenError, explaining_os_errors


class WorkerDied(LoopwardenError):
    """A worker could not start, or ended before it answered, as when the system runs out of memory."""


class Worker:
    """Takes one call at a time. It ends by itself when this process does, and Ctrl-C does not reach it."""

    def __init__(self, pid: int, link: socket.socket) -> None:
        self.pid = pid
        self._link = link

    @classmethod
    def forked(cls, work: Callable[..., object]) -> "Worker":
        """A copy of this process, which runs ``work`` for each call. No other thread may be running."""
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                ours.close()
                _serve(theirs, work)
            finally:
                os._exit(1)
        theirs.close()
        return cls(pid, ours)

    @classmethod
    def spawned(cls) -> "Worker":
        """A new interpreter. Each call names a function, and then its arguments."""
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", __name__]
        as_input = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        with (
            theirs,
            ExitStack() as unless_started,
            explaining_os_errors("cannot start a worker process", WorkerDied),
        ):
            unless_started.enter_context(ours)
            pid = os.posix_spawn(command[0], command, os.environ, file_actions=as_input, setpgroup=0)
            unless_started.pop_all()
        return cls(pid, ours)

    def call(self, *arguments: object) -> Any:
        """Wait for the result, or raise what the work raised. Other threads run meanwhile."""
        try:
            _send(self._link, arguments)
            result, error = _receive(self._link)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerDied("a worker process ended unexpectedly, perhaps for lack of memory") from None
        if error:
            raise error
        return result

    def end(self) -> None:
        """A call that is waiting raises ``WorkerDied``."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._link.close()


def _send(link: socket.socket, value: object) -> None:
    with link.makefile("wb") as stream:
        pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)


def _receive(link: socket.socket) -> Any:
    with link.makefile("rb") as stream:
        return pickle.load(stream)


def _serve(link: socket.socket, work: Callable[..., object]) -> None:
    with suppress(ConnectionError, EOFError, pickle.UnpicklingError):
        while True:
            _send(link, _attempt(work, _receive(link)))


def _attempt(work: Callable[..., object], arguments: tuple[object, ...]) -> tuple[object, Exception | None]:
    try:
        return work(*arguments), None
    except Exception as error:
        import traceback

        error.add_note(f"In the worker process:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return None, error


def _end_with(link: socket.socket) -> None:
    """Without this, a worker would learn that its parent has gone only after seconds of useless work."""
    hang_up = select.poll()
    hang_up.register(link, select.POLLHUP)
    if any(events & select.POLLHUP for _, events in hang_up.poll()):
        os._exit(0)


if __name__ == "__main__":
    parent = socket.socket(fileno=0)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    _serve(parent, operator.call)
