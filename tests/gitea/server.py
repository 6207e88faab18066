"""A real Gitea on loopback, with a runner that executes nothing and reports what it is told to."""

import base64
import json
import os
import pwd
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from datetime import UTC, datetime

from tests.support.redis_server import free_port
from tests.support.relay import listens
from tests.support.waiting import wait_for

USERS = ("maintainer", "fix-agent", "warden", "colleague", "outsider")
PASSWORD = "only-for-this-test-1"
WORKFLOW = """\
name: CI
on: [pull_request]
jobs:
  lint: {runs-on: stub, steps: [{run: ruff check}]}
  test: {runs-on: stub, steps: [{run: pytest}]}
"""
EVENTS = "push pull_request pull_request_sync pull_request_label pull_request_comment pull_request_review"
EVENTS += " issue_comment status workflow_run workflow_job"
SETTINGS = """\
RUN_USER = {user}
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[queue]
TYPE = channel
[log]
LEVEL = Warn
[security]
INSTALL_LOCK = true
[service]
DISABLE_REGISTRATION = true
NO_REPLY_ADDRESS = noreply.example.com
[webhook]
ALLOWED_HOST_LIST = loopback
[actions]
ENABLED = true
DEFAULT_ACTIONS_URL = self
[cron.update_checker]
ENABLED = false
[mirror]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[repository]
DISABLE_MIGRATIONS = true
[openid]
ENABLE_OPENID_SIGNIN = false
"""


class Gitea:
    def __init__(self, program, folder):
        self.port = free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        self.tokens = {}
        self.process = None
        self._folder = folder
        # Gitea refuses to run as root, and another user may have no way into the checkout.
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self._command = [shutil.copy(program, folder), "--config", folder / "app.ini"]
        (folder / "app.ini").write_text(SETTINGS.format(user=user.pw_name, port=self.port))
        env = {"PATH": os.environ["PATH"], "HOME": folder, "GITEA_WORK_DIR": folder, "USER": user.pw_name}
        self._options = {"cwd": folder, "env": env}
        if os.geteuid() == 0:
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, folder / "app.ini"):
                os.chown(path, user.pw_uid, user.pw_gid)

    def start(self):
        self._run("migrate")
        for name in USERS:
            details = ["--username", name, "--password", PASSWORD, "--email", f"{name}@example.com"]
            self._run("admin", "user", "create", *details, "--must-change-password=false")
        with (self._folder / "web.log").open("wb") as log:
            self.process = subprocess.Popen([*self._command, "web"], stdout=log, stderr=log, **self._options)
        wait_for(lambda: self.process.poll() is not None or listens(self.port))
        assert self.process.poll() is None, (self._folder / "web.log").read_text()
        for name in USERS:
            basic = {"Authorization": f"Basic {base64.b64encode(f'{name}:{PASSWORD}'.encode()).decode()}"}
            scopes = ["write:repository", "write:issue", "read:user"] if name == "warden" else ["all"]
            made = self.call(
                "POST", f"/api/v1/users/{name}/tokens", {"name": "test", "scopes": scopes}, basic
            )
            self.tokens[name] = made["sha1"]

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, method, path, body, headers):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **headers}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=60
            ) as answer:
                return json.loads(answer.read() or b"null")
        except urllib.error.HTTPError as error:
            error.add_note(f"{method} {path}: {error.read()!r}")
            raise

    def api(self, user, method, path, body=None):
        return self.call(method, f"/api/v1{path}", body, {"Authorization": f"token {self.tokens[user]}"})

    def _run(self, *args):
        done = subprocess.run([*self._command, *args], capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stdout + done.stderr


class Repository:
    """A private repository of `maintainer`, with one workflow."""

    def __init__(self, gitea, name, workflow=WORKFLOW):
        self.gitea = gitea
        self.path = f"maintainer/{name}"
        made = {"name": name, "auto_init": True, "default_branch": "main", "private": True}
        gitea.api("maintainer", "POST", "/user/repos", made)
        for user in USERS[1:]:
            self.api(
                "PUT", f"/collaborators/{user}", {"permission": "read" if user == "outsider" else "write"}
            )
        file = {"content": base64.b64encode(workflow.encode()).decode(), "branch": "main"}
        self.api("POST", "/contents/.gitea/workflows/ci.yml", file)
        token = self.api("POST", "/actions/runners/registration-token")["token"]
        self._runner = {}
        runner = self._tell("Register", {"name": "stub", "token": token, "version": "0", "labels": ["stub"]})[
            "runner"
        ]
        self._runner = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def api(self, method, path, body=None, user="maintainer"):
        return self.gitea.api(user, method, f"/repos/{self.path}{path}", body)

    def remote(self, user):
        return f"http://{user}:{self.gitea.tokens[user]}@{self.gitea.host}/{self.path}.git"

    def hook(self, url, secret):
        config = {"url": url, "content_type": "json", "secret": secret}
        self.api(
            "POST", "/hooks", {"type": "gitea", "active": True, "events": EVENTS.split(), "config": config}
        )

    def run_jobs(self, failure=None):
        """Both jobs of the next run. `test` fails with this log, if one is given."""
        for _ in range(2):
            self.run_job({"test": failure})

    def run_job(self, failures):
        """Ends the next job. It fails if `failures` has a log under its name."""
        task = wait_for(lambda: self._tell("FetchTask", {"tasksVersion": "0"}).get("task"), pause=0.1)
        failure = failures.get(task["context"]["job"])
        lines = (failure or "===== 3 passed in 0.02s =====").splitlines()
        now = datetime.now(UTC).isoformat()
        rows = [{"time": now, "content": line} for line in lines]
        self._tell("UpdateLog", {"taskId": task["id"], "index": "0", "rows": rows, "noMore": True})
        end = {
            "result": "RESULT_FAILURE" if failure else "RESULT_SUCCESS",
            "startedAt": now,
            "stoppedAt": now,
        }
        step = {"id": "0", "logIndex": "0", "logLength": str(len(lines)), **end}
        self._tell("UpdateTask", {"state": {"id": task["id"], "steps": [step], **end}})

    def rerun(self, run_path):
        """Presses a run's button, since Gitea 1.25 has no API for this."""
        cookies = urllib.request.HTTPCookieProcessor()
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        login = {"user_name": "maintainer", "password": PASSWORD}
        for page, action, form in (("/user/login", "/user/login", login), ("/", f"{run_path}/rerun", {})):
            browser.open(self.gitea.url + page).close()
            form["_csrf"] = next(each.value for each in cookies.cookiejar if each.name == "_csrf")
            browser.open(self.gitea.url + action, urllib.parse.urlencode(form).encode()).close()

    def try_merge(self, number, user="maintainer"):
        """Returns "merged" or the reason for the refusal, once Gitea has worked out whether it can merge."""

        def answer():
            try:
                self.api("POST", f"/pulls/{number}/merge", {"Do": "merge"}, user)
            except urllib.error.HTTPError as error:
                if error.code != 405:
                    raise
                return None if "try again later" in error.__notes__[0] else error.__notes__[0]
            return "merged"

        return wait_for(answer, pause=0.2)

    def merge(self, number):
        wait_for(lambda: self.try_merge(number) == "merged")

    def _tell(self, call, body):
        return self.gitea.call("POST", f"/api/actions/runner.v1.RunnerService/{call}", body, self._runner)
