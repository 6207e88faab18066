"""The far end of a webhook sink, which fails at random."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

FAILING = 0.1


class FlakySink(ThreadingHTTPServer):
    def __init__(self, rng: Random) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.rng = rng
        self.delivered: set[str] = set()
        self.failures = 0
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def handle_error(self, *_: object) -> None:
        """Its callers are killed in mid-request."""

    def __enter__(self) -> "FlakySink":
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: FlakySink

    def do_POST(self) -> None:
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chance = self.server.rng.random()
        if chance >= FAILING:
            self.server.delivered.add(notice["id"])
        else:
            self.server.failures += 1
        if chance < FAILING / 2:
            self.close_connection = True
            return
        self.send_response(500 if chance < FAILING else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
