"""The hook that `install` registers: python -IS shim.py CLIENT ORIGIN SOCKET [--wait] [NAME=VALUE...]

Python compiles this file on every call of an agent, so it is short and imports only built-in modules.
Everything but one plain request to the daemon is in fallback.py.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

SECONDS = 1.2
FORWARDED = (
    b"LOOPWARDEN_LOOP",
    b"CLAUDE_CODE_SESSION_ATTENDED",
    b"CLAUDE_CODE_ENTRYPOINT",
    b"CODEX_HOME",
    b"COPILOT_HOME",
    b"HOME",
)


def ask(socket, route, origin, payload):  # type: (str, str, str, bytes) -> bytes
    if posix.stat(socket.rpartition("/")[0]).st_uid != posix.geteuid() != 0:
        raise PermissionError("its socket belongs to another user")
    variables = b"\0".join([name + b"=" + posix.environ[name] for name in FORWARDED if name in posix.environ])
    # The route is spelt here because importing loopwarden.client would make every hook call much slower.
    target = f"/v1/hooks/{route}?origin={origin}&pid={posix.getppid()}&environment={variables.hex()}"
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect(socket)
        link.sendall(f"POST {target} HTTP/1.0\r\nContent-Length: {len(payload)}\r\n\r\n".encode() + payload)
        answer = b""
        while more := link.recv(65536):
            answer += more
    finally:
        link.close()
    if answer[9:12] != b"200":
        raise OSError(f"it answered {answer[9:12].decode() or 'nothing'}")
    return answer.partition(b"\r\n\r\n")[2]


def give_up(*_):  # type: (object) -> None
    raise TimeoutError("it did not answer in time")


def main(client, origin, socket, *rest):  # type: (str, str, str, str) -> bytes
    _signal.signal(_signal.SIGALRM, give_up)
    _signal.setitimer(0, SECONDS)
    payload, first_error = b"", None
    try:
        payload = sys.stdin.buffer.read()
        for name in ("LOOPWARDEN_CONFIG", "LOOPWARDEN_STATE_DIR"):
            value = posix.environ.get(name.encode(), b"").decode(errors="surrogateescape")
            if value and f"{name}={value}" not in rest:
                socket = value + "/daemon.sock" if name.endswith("DIR") else ""
        if 0 < len(socket.encode(errors="replace")) < 100 and "--wait" not in rest:
            return ask(socket, client, origin, payload)
    except OSError as error:
        first_error = error
    finally:
        left = _signal.setitimer(0, 0)[0]
    if sys.flags.no_site:
        import site

        site.main()
        sys.path.append(__file__.rsplit("/", 3)[0])
    from loopwarden.agents.fallback import recover

    return recover(client, origin, rest, payload, first_error, left)


if __name__ == "__main__":
    sys.stdout.buffer.write(main(*sys.argv[1:]))
    sys.stdout.flush()
    posix._exit(0)
