import socket
import threading

import pytest

from loopwarden import locations
from loopwarden.client import Client
from loopwarden.errors import BadInput, Unreachable

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def answering(tmp_path):
    """`answering(text)` gives a client whose next request gets that answer."""
    path = locations.socket_path(tmp_path)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()

        def serve(text):
            with listener.accept()[0] as link:
                link.recv(65536)
                link.sendall(text)

        def start(text):
            threading.Thread(target=serve, args=[text], daemon=True).start()
            return Client(tmp_path, autostart=False)

        yield start
    path.unlink()


def test_lines_are_whole_wherever_the_pieces_end(answering):
    client = answering(CHUNKED + b'4\r\n{"a"\r\nc\r\n:1}\n\n{"a":2}\r\n1\r\n\n\r\n0\r\n\r\n')
    assert list(client.lines("/")) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize("text", [b"", CHUNKED, CHUNKED + b"3\r\n{}\n\r\n", CHUNKED + b"9\r\n{}\n"])
def test_a_cut_answer_is_never_taken_for_a_whole_one(answering, text):
    with pytest.raises(Unreachable):
        list(answering(text).lines("/"))


def test_a_refusal_is_raised_as_the_error_that_it_was(answering):
    body = b'{"error": "no such loop", "exit_code": 65}'
    client = answering(b"HTTP/1.1 404 Not Found\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    with pytest.raises(BadInput, match="no such loop"):
        client.get("/")


def test_a_header_cannot_add_a_line_to_the_request(tmp_path):
    with pytest.raises(BadInput, match="line break"):
        Client(tmp_path, autostart=False).deliver_webhook("ci", {"X-Event": "push\r\nHost: other"}, b"{}")
