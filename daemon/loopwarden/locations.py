"""Finds the settings file and the state folder. Every command starts here, so imports are deferred."""

import os
import sys
from pathlib import Path

from loopwarden.errors import BadSettings

__all__ = [
    "CONFIG_VARIABLE",
    "SYSTEM_CONFIG",
    "THRESHOLD_VARIABLES",
    "anchored",
    "config_file",
    "decode_text",
    "default_state_dir",
    "program",
    "read_config",
    "shipped",
    "shutdown_marker",
    "socket_path",
    "state_dir",
    "user_config",
]

CONFIG_VARIABLE = "LOOPWARDEN_CONFIG"
THRESHOLD_VARIABLES = {"warn_edits": "LOOP_WARN_THRESHOLD", "stop_edits": "LOOP_HARD_THRESHOLD"}
SYSTEM_CONFIG = Path("/etc/loopwarden/config.toml")
_LONGEST_SOCKET_PATH = 100  # The kernel's limit is 104 bytes on macOS and 108 on Linux.
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "off", "f", "false", "n", "no"), False),
}


def user_and_machine() -> tuple[str, str]:
    """As a loop's name spells them. ``$USER`` is not read: it can differ between a service and a shell."""
    import pwd
    import socket

    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    machine = socket.gethostname().partition(".")[0].replace(":", "_").replace("@", "_")
    return user.replace(":", "_"), machine or "localhost"


def user_config() -> Path:
    return _user_folder("XDG_CONFIG_HOME", ".config") / "config.toml"


def _user_folder(variable: str, within_home: str) -> Path:
    """No library finds this folder, since an agent's program needs it with the standard library alone."""
    if (named := Path(os.environ.get(variable, ""))).is_absolute():
        return named / "loopwarden"
    within_home = "Library/Application Support" if sys.platform == "darwin" else within_home
    return Path(os.path.expanduser("~"), within_home, "loopwarden")  # noqa: PTH111 (Path.home may raise)


def user_unit(name: str) -> Path:
    return user_config().parents[1] / "systemd" / "user" / name


def config_file() -> Path | None:
    """The settings file in force. One that was named is returned even if it does not exist."""
    if named := os.environ.get(CONFIG_VARIABLE):
        return _path_setting(CONFIG_VARIABLE, named, Path())
    return next((path for path in (user_config(), SYSTEM_CONFIG) if os.access(path, os.R_OK)), None)


def read_config(path: Path) -> dict[str, object]:
    import tomllib

    try:
        return tomllib.loads(text := decode_text(path.read_bytes()))
    except OSError as error:
        raise BadSettings(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadSettings(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        from loopwarden.text import explain_toml_error

        raise BadSettings(f"{path}: not valid TOML: {explain_toml_error(error, text)}") from None


def listen_address_in(config: Path) -> str | None:
    """Read ``http.listen`` from another daemon's settings file, whose secrets may be unreadable."""
    table = read_config(config).get("http")
    return str(table["listen"]) if isinstance(table, dict) and "listen" in table else None


def setting(*key: str) -> object:
    """Read one raw setting, or None, for a hook or command that has no time to load them all."""
    if (value := from_environment(*key)) is not None:
        return value
    value = read_config(config) if (config := config_file()) else None
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def intended_setting(*key: str) -> object:
    """Like ``setting``, but if the file is invalid, return the word after the key in any table."""
    import re
    from contextlib import suppress

    from loopwarden.text import decode

    with suppress(BadSettings):
        if (value := setting(*key)) is not None:
            return value
    with suppress(BadSettings, OSError):
        text = decode(config.read_bytes()) if (config := config_file()) else ""
        assignment = re.compile(rf"""(?:^|[{{,.])\s*["']?{key[-1]}["']?\s*[=:]\W*(\w*)""")
        for line in text.splitlines():
            if found := assignment.search(line.partition("#")[0]):
                return found[1]
    return None


def switch(*key: str, default: bool) -> bool:
    """Read an on/off setting. Any other value gives the default; the daemon reports it as an error."""
    return as_switch(setting(*key), default=default)


def as_switch(value: object, *, default: bool) -> bool:
    if isinstance(value, str):
        return _SWITCH_WORDS.get(value.lower(), default)
    return bool(value) if value in (0, 1) else default


def from_environment(*key: str) -> object:
    """Read a setting from its variable, whose name may be in any case, or from its table's JSON variable."""
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    if value := variables.get("LOOPWARDEN_" + "__".join(key).upper()):
        return value
    table = from_environment(*key[:-1]) if len(key) > 1 else None
    if isinstance(table, str):
        import json

        try:
            table = json.loads(table)
        except ValueError:
            raise BadSettings(f"LOOPWARDEN_{'__'.join(key[:-1]).upper()} is not valid JSON") from None
    return {name.lower(): table[name] for name in table}.get(key[-1]) if isinstance(table, dict) else None


def decode_text(content: bytes) -> str:
    """Decode a text file, with or without a byte-order mark, and with any line ends.

    ``loopwarden.text`` is avoided, since ``loopwarden.agent`` must work with the standard library alone.
    """
    import io
    import json

    return io.StringIO(content.decode(json.detect_encoding(content)), newline=None).read()


def default_state_dir() -> Path:
    return _user_folder("XDG_STATE_HOME", ".local/state")


def state_dir() -> Path:
    """The ``state_dir`` setting, found without loading the rest."""
    if named := os.environ.get("LOOPWARDEN_STATE_DIR"):
        return _path_setting("LOOPWARDEN_STATE_DIR", named, Path())
    if (config := config_file()) and isinstance(written := read_config(config).get("state_dir"), str):
        return _path_setting(f"{config}: state_dir", written, config.parent)
    return default_state_dir()


def anchored(path: str | Path, base: Path) -> Path:
    """Make a path absolute against ``base``. An unknown ``~user`` raises ValueError."""
    try:
        return (base / Path(path).expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"the home folder in {str(path)!r} is unknown") from None


def _path_setting(origin: str, path: str, base: Path) -> Path:
    try:
        return anchored(path, base)
    except ValueError as error:
        raise BadSettings(f"{origin}: {error}") from None


def socket_path(state: Path) -> Path:
    folder, name = os.path.realpath(state), "daemon.sock"
    if len(os.fsencode(folder)) + len(name) < _LONGEST_SOCKET_PATH:
        return Path(folder, name)
    from hashlib import sha256

    # The path is too long. The fallback ignores TMPDIR, which differs between a service and a terminal.
    digest = sha256(os.fsencode(folder)).hexdigest()[:16]
    return Path(f"/tmp/loopwarden-{os.getuid()}") / f"{digest}.sock"


def shutdown_marker(state: Path) -> Path:
    """This file exists from a ``shutdown`` to the next start, and keeps hooks from starting the daemon."""
    return state / "shut-down"


def program() -> list[str]:
    """The command line that runs this installation, whatever the current folder holds."""
    return [sys.executable, "-P", "-m", "loopwarden"]


def shipped(name: str) -> Path:
    """The ``systemd`` or ``config`` folder, in a wheel or in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / name
    return in_wheel if in_wheel.is_dir() else package.parents[1] / name
