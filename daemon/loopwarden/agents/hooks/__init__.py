"""The daemon's side of the hooks: payloads become events, and their outcomes become replies."""

import sys

from loopwarden.agents.hooks.backlog import Backlog
from loopwarden.agents.hooks.guard import Guard
from loopwarden.agents.mailbox import Mailbox, Waker
from loopwarden.agents.sessions import Sessions
from loopwarden.engine.pacing import SLICE_SECONDS
from loopwarden.engine.runtime import Runtime


def start(runtime: Runtime) -> None:
    # A hook passes between threads many times, and each time it waits this long for one that is busy.
    sys.setswitchinterval(SLICE_SECONDS)
    sessions, mailbox = Sessions(runtime), Mailbox(runtime)
    waker, guard = Waker(runtime, sessions, mailbox), Guard(runtime, sessions, mailbox)
    backlog = Backlog(runtime.settings.state_dir, guard, runtime.engine.pacing)
    for part in (sessions, waker, guard, backlog):
        runtime.provide(part)
    runtime.spawn("agents:missed-calls", backlog.run)
    runtime.spawn("agents:sessions", sessions.save_forever)
    runtime.spawn("agents:mail", mailbox.route_notices)
    runtime.spawn("agents:unattended", mailbox.escalate_untaken)
    runtime.spawn("agents:schedules", mailbox.publish_schedules)
    runtime.spawn("agents:waking", waker.wake_by_command)
