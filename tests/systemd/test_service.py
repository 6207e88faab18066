"""The shipped units, installed by `loopwarden service install`, under a real systemd."""

import json

import pytest

from tests.support.waiting import wait_for
from tests.systemd.machine import PATIENCE, PYTHON, USER

pytestmark = [pytest.mark.systemd, pytest.mark.timeout(900)]

SYSTEM_CONFIG = "/etc/loopwarden/config.toml"
EDIT = json.dumps({"type": "edit", "loop": "shop", "path": "cart.py"})


class Service:
    """The system unit, as root sees it; or with `user`, that person's own."""

    def __init__(self, machine, user=None):
        self.machine, self.user = machine, user
        self._scope = "--user" if user else "--system"

    def configure(self, settings):
        path = f"/home/{self.user}/.config/loopwarden/config.toml" if self.user else SYSTEM_CONFIG
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && cat > "$0"', path, input=settings)

    def install(self, settings=""):
        if self.user:
            self.machine.run("systemctl", "start", "login")
        self.configure(settings)
        self.run("loopwarden", "service", "install", self._scope)
        return self

    def run(self, *command, **options):
        return self.machine.run(*command, user=self.user, **options)

    def systemctl(self, *arguments, check=True):
        return self.run("systemctl", self._scope, *arguments, "loopwarden", check=check)

    def show(self, *names):
        found = dict(line.split("=", 1) for line in self.systemctl("show").stdout.splitlines())
        return [found[name] for name in names]

    def await_restart(self, number):
        wait_for(lambda: self.show("NRestarts", "SubState") == [str(number), "running"], PATIENCE)

    def edit(self):
        """Gives how many edits the daemon has counted."""
        self.run("loopwarden", "emit", input=EDIT)
        (loop,) = (each for each in self.status()["loops"] if each["loop"] == "shop")
        return loop["edits"]["cart.py"]

    def status(self):
        return json.loads(self.run("loopwarden", "status", "--json").stdout)


@pytest.mark.parametrize("user", [None, USER], ids=["system", "user"])
def test_a_service_starts_reloads_survives_a_kill_and_a_hang_and_stops(machine, user):
    service = Service(machine, user).install()
    assert service.edit() == 1
    first = service.show("MainPID")
    assert machine.daemons() == first

    service.configure('schedules.pulse = { every = "1s", check = "true" }')
    service.systemctl("reload")
    wait_for(lambda: "schedule:pulse" in [each["loop"] for each in service.status()["loops"]], PATIENCE)
    fed = service.show("WatchdogTimestampMonotonic")
    wait_for(lambda: service.show("WatchdogTimestampMonotonic") != fed, PATIENCE)
    assert service.show("MainPID") == first

    machine.run("kill", "-KILL", *first)
    service.await_restart(1)
    assert service.edit() == 2

    machine.run("kill", "-STOP", *service.show("MainPID"))
    service.await_restart(2)
    assert service.edit() == 3

    service.systemctl("stop")
    assert service.show("ActiveState", "Result", "ExecMainStatus") == ["inactive", "success", "0"]
    assert machine.daemons() == []
    assert "Traceback" not in machine.logs()


def test_the_sandboxed_service_reads_its_credentials_and_does_not_retry_bad_settings(machine):
    machine.write("/etc/loopwarden/token", "open-sesame\n", 0o600)
    machine.write(f"/home/{USER}/diary", "")
    service = Service(machine)
    service.configure(
        f"""
        http = {{ listen = "127.0.0.1:8377", token_file = "token" }}
        schedules.pulse = {{ every = "1s", check = "ls /home/{USER}/diary > ~/seen 2>&1; touch ~/ran" }}
        """
    )
    refused = service.run("loopwarden", "service", "install", "--system", check=False)
    assert refused.returncode == 69
    assert service.show("ActiveState", "ExecMainStatus", "NRestarts") == ["failed", "78", "0"]

    handing_over = "[Service]\nLoadCredential=token:/etc/loopwarden/token\n"
    machine.write("/etc/systemd/system/loopwarden.service.d/override.conf", handing_over)
    service.run("loopwarden", "service", "install", "--system")
    wait_for((machine.root / "var/lib/private/loopwarden/ran").exists, PATIENCE)
    wait_for(lambda: "cannot access" in machine.run("cat", "/var/lib/loopwarden/seen").stdout)
    assert "http://127.0.0.1:8377/" in service.run("loopwarden", "dashboard").stdout

    service.run("loopwarden", "service", "uninstall", "--system")
    assert machine.daemons() == []


def test_commands_find_the_system_daemon_or_say_how_to_and_start_no_second_one(machine):
    system = Service(machine).install('http.listen = "127.0.0.1:8377"')
    assert system.edit() == 1
    links = json.loads(system.run("loopwarden", "doctor", "--json", check=False).stdout)["links"]
    assert {each["state"] for each in links if each["name"] in ("daemon", "store")} == {"ok"}

    def refusal(*command, user=USER):
        done = machine.run("loopwarden", *command, user=user, check=False)
        assert done.returncode
        return " ".join((done.stdout + done.stderr).split())

    assert "use sudo. Its dashboard and API are on 127.0.0.1:8377" in refusal("status")
    assert "use sudo" in refusal("doctor")
    assert "sudo systemctl stop" in refusal("shutdown", user=None)
    assert "LOOPWARDEN_STATE_DIR=/var/lib/loopwarden" in refusal("export", user=None)
    assert (
        "loop:shop"
        in machine.run("env", "LOOPWARDEN_STATE_DIR=/var/lib/loopwarden", "loopwarden", "export").stdout
    )
    call = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": f"/home/{USER}"})
    hook = (PYTHON, "/opt/loopwarden/daemon/loopwarden/agents/shim.py", "claude-code", "user", "")
    assert "loopwarden init" in machine.run(*hook, user=USER, input=call).stdout
    assert machine.daemons() == system.show("MainPID")

    system.systemctl("stop")
    assert "sudo systemctl start" in refusal("status", user=None)
    assert machine.daemons() == []

    system.systemctl("start")
    own = Service(machine, USER).install()
    own.systemctl("stop")
    assert (own.edit(), system.edit()) == (1, 2)
    assert sorted(machine.daemons()) == sorted(own.show("MainPID") + system.show("MainPID"))
