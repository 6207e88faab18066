"""The daemon loads its certificates late, and must trust exactly what the system does."""

import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.waiting import wait_for


@pytest.fixture
def receiver(tmp_path):
    """A server on loopback whose certificate is its own."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.bodies, server.certificate = [], certificate
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def escalate_a_loop(serve, receiver, env):
    url = f"https://127.0.0.1:{receiver.server_port}/"
    daemon = serve(f'sinks.team = {{ kind = "webhook", url = "{url}" }}', env=env)
    red = {"type": "check", "loop": "shop", "result": "fail", "output": "total is wrong"}
    attempt = [{"type": "edit", "loop": "shop", "path": "cart.py"}, red]
    daemon.client.emit([{"type": "open", "loop": "shop", "goal": "It adds up", "max": 1}, *attempt * 3])
    return daemon


def test_a_trusted_server_gets_the_notice(serve, receiver):
    escalate_a_loop(serve, receiver, {"SSL_CERT_FILE": str(receiver.certificate)})
    assert b"shop" in wait_for(lambda: receiver.bodies)[0]


def test_any_other_server_does_not(serve, receiver):
    daemon = escalate_a_loop(serve, receiver, {})
    wait_for(lambda: "certificate" in daemon.client.daemon()["health"]["sink:team"]["detail"].lower())
    assert receiver.bodies == []
