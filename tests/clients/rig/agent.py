"""A real client with an empty home folder, a made-up key and a scripted model."""

import fcntl
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.clients.rig import sandbox
from tests.clients.rig.clients import CLIENTS
from tests.clients.rig.mock_model import MockModel
from tests.clients.rig.script import Player
from tests.support.waiting import wait_for

ESCAPES = re.compile(r"\x1b(?:\[[0-9;?<>=]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


class Agent:
    def __init__(self, name, clients_dir, home, project, model=None):
        self.name = name.removesuffix("-2")
        """loopwarden's name for the client, which is the same for both versions of opencode."""
        self.client = CLIENTS[name](clients_dir, home, project, model)
        self.model = Player()
        self._cleanup = ExitStack()
        self._socket = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "model")
        server = self._cleanup.enter_context(MockModel(self._socket, self.model, self.client))
        self._cleanup.callback(server.shutdown)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._port = spare.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.client.prepare(self.url)
        self._screen = b""

    def command(self):
        return self.client.command(self.url, "Make the tests pass.")

    def run(self, steps, command=None, env=None):
        """Headless, to its end. Gives the exit code and all that it printed."""
        self.model.steps = list(steps)
        with tempfile.TemporaryFile("w+") as output:
            process = self._start(command or self.command(), env, subprocess.DEVNULL, output)
            process.wait(170)
            output.seek(0)
            return subprocess.CompletedProcess(process.args, process.returncode, output.read())

    def open(self, command=None):
        """At a terminal: the interactive client, or the given command."""
        self._keyboard, terminal = pty.openpty()
        self._cleanup.callback(os.close, self._keyboard)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
        self._start(
            command or self.client.interactive(self.url), {"TERM": "xterm-256color"}, terminal, terminal
        )
        os.close(terminal)
        threading.Thread(target=self._watch, daemon=True).start()
        self.shows("" if command else self.client.ready)

    def type(self, prompt, steps):
        """Returns once the model has played them all."""
        self.model.steps = list(steps)
        os.write(self._keyboard, prompt.encode())
        self.shows(prompt.split()[-1])

        def taken():
            # A key that comes right behind others is taken for part of a paste.
            os.write(self._keyboard, b"\r")
            with suppress(AssertionError):
                return wait_for(lambda: self.model.saw(prompt), timeout=3)

        self._wait(taken)

    def shows(self, text):
        self._wait(lambda: "".join(text.split()) in "".join(self.screen.split()))

    @property
    def screen(self):
        return ESCAPES.sub(" ", self._screen.decode(errors="replace"))

    def close(self):
        self._cleanup.close()
        for pid in self.client.background_processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _wait(self, condition):
        try:
            wait_for(condition, timeout=90)
        except AssertionError:
            raise AssertionError(f"the screen ends with: {' '.join(self.screen.split())[-2000:]}") from None

    def _start(self, command, env, stdin, output):
        inside = [sys.executable, "-I", sandbox.__file__, self._socket, str(self._port), *command]
        process = subprocess.Popen(
            [*sandbox.isolation(), *inside],
            env=self.client.environment(self.url) | (env or {}),
            cwd=self.client.cwd,
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self._cleanup.callback(_end, process)
        return process

    def _watch(self):
        with suppress(OSError):
            while data := os.read(self._keyboard, 65536):
                self._screen += data
                if b"\x1b[6n" in data:  # "Where is the cursor?"
                    os.write(self._keyboard, b"\x1b[1;1R")


def _end(process):
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
