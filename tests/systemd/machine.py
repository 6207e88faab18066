"""The installed systemd as process 1 of a throwaway machine, made of namespaces by bubblewrap.

It has its own processes, network, cgroup tree, /etc, /var and homes. Of the real machine it sees only /usr,
Python and this checkout, all read-only, and it lacks the rights to set the clock or load a module.
"""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import loopwarden
from tests.support.waiting import wait_for

USER, UID = "ann", 1000
PATIENCE = 120
_RIGHTS = (
    "chown dac_override fowner fsetid kill setgid setuid setpcap setfcap sys_admin sys_chroot sys_ptrace"
)
_HIDDEN = ("system", "system-generators", "user", "user-generators", "user-environment-generators")
_ENVIRONMENT = {
    "PATH": "/opt/bin:/usr/bin:/usr/sbin",
    "LANG": "C.UTF-8",
    "LD_LIBRARY_PATH": "/opt/python/lib",
    "PYTHONPATH": "/opt/loopwarden/daemon:/opt/packages",
}
PYTHON = Path("/opt/python", Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve()))
_TARGET = "[Unit]\nDefaultDependencies=no\n"
_LOGGING = "[Service]\nStandardOutput=append:/var/log/{}\nStandardError=inherit\nLimitCORE=0\n"
_FILES = {
    "etc/passwd": f"root:x:0:0::/root:/bin/sh\n{USER}:x:{UID}:{UID}::/home/{USER}:/bin/sh\n",
    "etc/group": f"root:x:0:\n{USER}:x:{UID}:\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/system.conf": "[Manager]\nDefaultTimeoutStartSec=300\nDefaultEnvironment="
    + " ".join(f"{name}={value}" for name, value in _ENVIRONMENT.items()),
    **{f"etc/systemd/system/{name}.target": _TARGET for name in ("sysinit", "basic", "multi-user")},
    **{f"etc/systemd/user/{name}.target": _TARGET for name in ("basic", "default")},
    "etc/systemd/system/service.d/log.conf": _LOGGING.format("system"),
    "etc/systemd/user/service.d/log.conf": _LOGGING.format("user"),
    "etc/systemd/system/login.service": f"""
        [Service]
        Type=notify
        User={USER}
        Delegate=yes
        RuntimeDirectory=user/{UID}
        Environment=XDG_RUNTIME_DIR=/run/user/{UID}
        ExecStart=/usr/lib/systemd/systemd --user --log-target=console
    """,
    "opt/bin/loopwarden": f'#!/bin/sh\nexec {PYTHON} -m loopwarden "$@"\n',
    "var/log/user": "",
}


def own_cgroup():
    """The folder of this process in the cgroup v2 tree."""
    root = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/self/mounts").read_text(), re.M)
    place = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    return Path(root[1], place[1]) if root and place else None


class Machine:
    def __init__(self, folder):
        self.root = folder / "root"
        self._console = folder / "console"
        self._stack = ExitStack()
        self.pid = None

    def run(self, *command, user=None, input="", check=True):
        """As root, or as `user`."""
        who = ["-S", str(UID), "-G", str(UID)] if user else []
        home = f"/home/{user}" if user else "/root"
        given = {**_ENVIRONMENT, "HOME": home} | ({"XDG_RUNTIME_DIR": f"/run/user/{UID}"} if user else {})
        enter = ["nsenter", "-t", str(self.pid), "-a", "-r", "-w", *who, "env", "-i"]
        line = [*enter, *(f"{name}={value}" for name, value in given.items()), *map(str, command)]
        done = subprocess.run(line, input=input, capture_output=True, text=True)
        assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}\n{self.logs()}"
        return done

    def write(self, path, text, mode=0o644):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def logs(self):
        files = [self._console, *(self.root / "var/log").iterdir()]
        return "\n".join(file.read_text(errors="replace") for file in files)

    def daemons(self):
        return self.run("pgrep", "-f", "loopwarden serve$", check=False).stdout.split()

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(os.umask, os.umask(0o022))
            self._lay_out()
            self.cgroup = Path(tempfile.mkdtemp(prefix="loopwarden-test-", dir=own_cgroup()))
            stack.callback(self._remove_cgroup)
            self.cgroup.chmod(0o755)
            self._boot(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _lay_out(self):
        for path, text in _FILES.items():
            self.write(path, text, 0o755 if path.startswith("opt/bin") else 0o644)
        for folder in ("root", f"home/{USER}", "var/lib", "var/tmp", "tmp"):
            (self.root / folder).mkdir(parents=True)
        for path in (f"home/{USER}", "var/log/user"):
            os.chown(self.root / path, UID, UID)
        (self.root / "tmp").chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")

    def _boot(self, stack):
        seen = {
            "/usr": "/usr",
            "/opt/python": sys.base_prefix,
            "/opt/packages": sysconfig.get_path("purelib"),
            "/opt/loopwarden": Path(loopwarden.__file__).parents[2],
        }
        hidden = [path for name in _HIDDEN if (path := Path("/usr/lib/systemd", name)).is_dir()]
        told, tell = os.pipe()
        command = [
            *("sh", "-c", 'echo $$ > "$0"/cgroup.procs && exec "$@"', self.cgroup),
            *("bwrap", "--die-with-parent", "--new-session", "--as-pid-1", "--info-fd", tell),
            *(f"--unshare-{kind}" for kind in ("pid", "net", "ipc", "uts", "cgroup")),
            *("--cap-drop", "ALL"),
            *(word for right in _RIGHTS.split() for word in ("--cap-add", f"CAP_{right.upper()}")),
            *("--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run"),
            *("--ro-bind", "/proc/sys", "/proc/sys", "--tmpfs", "/sys", "--dir", "/sys/fs"),
            *("--bind", self.cgroup, "/sys/fs/cgroup"),
            *(word for inside, outside in seen.items() for word in ("--ro-bind", outside, inside)),
            *(word for path in hidden for word in ("--tmpfs", path)),
            *("--chdir", "/", "--clearenv", "--setenv", "container", "bubblewrap"),
            # Credentials need shared mounts. bubblewrap has already cut the way back to the real ones.
            *("sh", "-c", 'mount --make-rshared / && exec "$0" "$@"'),
            *("/usr/lib/systemd/systemd", "--unit=multi-user.target", "--log-target=console"),
        ]
        with self._console.open("wb") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            process = subprocess.Popen(list(map(str, command)), pass_fds=[tell], **streams)
        stack.callback(self._halt, process)
        os.close(tell)
        with os.fdopen(told) as info:
            self.pid = json.loads(info.read() or "{}").get("child-pid")

        def is_up():
            assert process.poll() is None, self.logs()
            # Until bubblewrap has made way for systemd, the root folder there is still the real one.
            return Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n" and (
                self.run("systemctl", "is-active", "multi-user.target", check=False).returncode == 0
            )

        wait_for(is_up, PATIENCE)

    def _halt(self, bubblewrap):
        """When process 1 dies, the kernel ends all the others. bubblewrap then collects it, and exits."""
        if bubblewrap.poll() is None:
            os.kill(self.pid or bubblewrap.pid, signal.SIGKILL)
        bubblewrap.wait()

    def _remove_cgroup(self):
        wait_for(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self.cgroup, topdown=False):
            Path(folder).rmdir()
