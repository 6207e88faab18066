"""A TCP proxy on loopback that can forget its connections, as a NAT does: they stay open, but silent."""

import socket
import socketserver
import threading
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target_port):
        """`target_port()` is asked for each new connection."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target_port = target_port
        self.port = self.server_address[1]
        self.silencings = 0

    def silence(self):
        """Connections that are made from now on work."""
        self.silencings += 1

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self._made_after = self.server.silencings
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port())) as far:
            back = threading.Thread(target=self._carry, args=(far, self.request), daemon=True)
            back.start()
            self._carry(self.request, far)
            with suppress(OSError):
                far.shutdown(socket.SHUT_RDWR)
            back.join()

    def _carry(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self._carries:
                    target.sendall(data)
        if self._carries:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

    @property
    def _carries(self):
        return self._made_after == self.server.silencings
