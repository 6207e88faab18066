import asyncio
import os
import socket
from base64 import b64encode

import pytest
from pydantic import SecretStr
from yarl import URL

from loopwarden.forges.transport import ForgeBusy, Transport, proxy_for
from loopwarden.sinks import NotDelivered
from loopwarden.sinks.webhook import HttpEndpoint


class Listener:
    """Stands in for a proxy or a server. It keeps the head of each request, and opens no tunnel."""

    def __init__(self):
        self.heads = []

    async def answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        self.heads.append(head)
        status = "403 Forbidden" if head.startswith("CONNECT") else "200 OK"
        writer.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
        writer.close()


@pytest.fixture
async def server():
    listener = Listener()
    async with await asyncio.start_server(listener.answer, "127.0.0.1", 0) as listening:
        listener.port = listening.sockets[0].getsockname()[1]
        yield listener


@pytest.fixture
async def proxy(monkeypatch, home):
    """Every name leads to this machine, and `.netrc` has a password for every host."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *args, **more: resolve("127.0.0.1", *args, **more))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "NETRC"]:
        monkeypatch.delenv(name)
    (home / ".netrc").write_text("default login me password from-netrc\n")
    listener = Listener()
    async with await asyncio.start_server(listener.answer, "127.0.0.1", 0) as listening:
        address = f"me:s3cret@127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        monkeypatch.setenv("http_proxy", address)
        yield listener


async def to_a_forge(url, authorization="Bearer ours"):
    transport = Transport(url, authorization)
    try:
        await transport.send("GET", "/")
    finally:
        await transport.close()


async def to_a_sink(url, authorization="Bearer ours"):
    address = HttpEndpoint(SecretStr(f"{url}/"))
    try:
        await address.call("GET", headers={"Authorization": authorization} if authorization else {})
    finally:
        await address.close()


@pytest.fixture(params=[to_a_forge, to_a_sink])
def call(request):
    return request.param


SIGNED_IN = f"Proxy-Authorization: Basic {b64encode(b'me:s3cret').decode()}\r\n"


async def test_a_call_goes_through_the_proxy_with_our_authorization_and_no_other(call, proxy, server):
    url = f"http://forge.test:{server.port}"
    await call(url)
    await call(url, None)
    ours, without = proxy.heads
    assert ours.startswith(f"GET {url}/ ")
    assert "\nAuthorization: Bearer ours\r\n" in ours
    assert SIGNED_IN in ours
    assert "\nAuthorization" not in without


async def test_https_asks_for_a_tunnel_and_shows_the_proxy_no_token(call, proxy, server):
    with pytest.raises((ForgeBusy, NotDelivered), match=r"(?i)proxy") as caught:
        await call(f"https://forge.test:{server.port}")
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT forge.test:{server.port} ")
    assert SIGNED_IN in head
    assert "Bearer" not in head
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "exempt"),
    [
        ("git.corp.test", "other.test, .corp.test"),
        ("git.corp.test", "git.corp.test:{port}"),
        ("git.corp.test", "*"),
        ("localhost", ""),
        ("app.localhost", ""),
        ("127.0.0.1", ""),
    ],
)
async def test_this_machine_and_exempt_hosts_are_called_directly(
    call, proxy, server, monkeypatch, host, exempt
):
    monkeypatch.setenv("NO_PROXY", exempt.format(port=server.port))
    await call(f"http://{host}:{server.port}")
    assert (len(server.heads), proxy.heads) == (1, [])


@pytest.mark.parametrize("named", ["socks5://me:s3cret@127.0.0.1:1", "http://me:s3cret@127.0.0.1:port"])
async def test_a_proxy_that_cannot_be_used_is_not_passed_by(call, proxy, server, monkeypatch, named):
    monkeypatch.setenv("http_proxy", named)
    with pytest.raises((ForgeBusy, NotDelivered), match="HTTP_PROXY is not") as caught:
        await call(f"http://forge.test:{server.port}")
    assert "s3cret" not in str(caught.value)
    assert server.heads == []


@pytest.mark.parametrize(
    ("host", "direct"), [("10.1.2.3", True), ("11.1.2.3", False), ("[::1]", True), ("notcorp.test", False)]
)
async def test_an_exemption_covers_a_whole_network_or_domain_and_no_more(proxy, monkeypatch, host, direct):
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8,corp.test")
    assert (proxy_for(URL(f"https://{host}/")) is None) is direct
