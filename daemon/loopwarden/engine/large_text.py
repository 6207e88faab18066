"""Reads large text in a worker process, which starts when it is needed and ends when it is idle."""

import asyncio
import logging
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from loopwarden.engine.pacing import for_a_hook
from loopwarden.engine.workers import Worker, WorkerDied

log = logging.getLogger(__name__)

T = TypeVar("T")
LARGE_JSON = 2**20
"""Parsing JSON is far quicker than reading the text in it."""
_IDLE_SECONDS = 20.0


async def read_apart(function: Callable[..., T], *arguments: object) -> T:
    """Calls a module's function, which must change nothing: it is called again if its worker dies.

    Raises WorkerDied if the second worker dies too.
    """
    reading: Future[T] = (_FOR_HOOKS if for_a_hook.get() else _FOR_THE_REST).submit(function, *arguments)
    return await asyncio.wrap_future(reading)


class _WorkerOnDemand:
    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        self._calls: queue.SimpleQueue[tuple[Future[Any], tuple[object, ...]]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="large text", daemon=True)
        self._worker: Worker | None = None

    def submit(self, *call: object) -> Future[Any]:
        if self._thread.ident is None:
            self._thread.start()
        self._calls.put((result := Future[Any](), call))
        return result

    def _run(self) -> None:
        while True:
            try:
                self._answer(*self._calls.get(timeout=_IDLE_SECONDS if self._worker else None))
            except queue.Empty:
                self._end_worker()

    def _answer(self, result: Future[Any], call: tuple[object, ...]) -> None:
        if not result.set_running_or_notify_cancel():
            return
        try:
            try:
                result.set_result(self._call(call))
            except WorkerDied as error:
                log.warning("%s; a new one reads the text again", error)
                result.set_result(self._call(call))
        except Exception as error:
            result.set_exception(error)

    def _call(self, call: tuple[object, ...]) -> object:
        if self._worker is None:
            self._worker = Worker.spawned()
            with suppress(OSError):  # A sandbox may forbid it.
                os.setpriority(
                    os.PRIO_PROCESS, self._worker.pid, os.getpriority(os.PRIO_PROCESS, 0) + self._niceness
                )
        try:
            return self._worker.call(*call)
        except Exception:
            self._end_worker()  # It may hold half of the call.
            raise

    def _end_worker(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.end()


# A hook has about a second, so its output does not queue behind a CI log.
_FOR_HOOKS, _FOR_THE_REST = _WorkerOnDemand(niceness=0), _WorkerOnDemand(niceness=5)
