"""sandbox.py SOCKET PORT COMMAND...: runs a client, with the mock model's socket served on a loopback port.

`isolation()` gives the prefix that puts it in a network namespace with nothing but loopback.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1


@cache
def isolation():
    """Empty where the system has no such namespaces, or does not grant them."""
    prefix = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    with suppress(OSError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def forward(listener, path):
    while True:
        outer, inner = listener.accept()[0], socket.socket(socket.AF_UNIX)
        inner.connect(path)
        for ends in ((outer, inner), (inner, outer)):
            threading.Thread(target=pump, args=ends, daemon=True).start()


def main(path, port, *command):
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        with socket.socket() as handle, suppress(PermissionError):
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    if os.isatty(0):
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    listener = socket.create_server(("127.0.0.1", int(port)))
    threading.Thread(target=forward, args=(listener, path), daemon=True).start()
    sys.exit(subprocess.run(command).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
