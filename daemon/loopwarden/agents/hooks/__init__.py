"""The daemon's side of the hooks: payloads become events, and their outcomes become replies."""

from loopwarden.agents.hooks.backlog import CatchingUp
from loopwarden.agents.hooks.guard import Guard
from loopwarden.agents.mailbox import Mail, Waking
from loopwarden.agents.sessions import Sessions
from loopwarden.engine.runtime import Runtime


def start(runtime: Runtime) -> None:
    sessions, mail = Sessions(runtime), Mail(runtime)
    waking, guard = Waking(runtime, sessions, mail), Guard(runtime, sessions, mail)
    catching_up = CatchingUp(runtime.settings.state_dir, guard)
    for part in (sessions, waking, guard, catching_up):
        runtime.provide(part)
    runtime.spawn("agents:missed-calls", catching_up.run)
    runtime.spawn("agents:sessions", sessions.keep_saved)
    runtime.spawn("agents:mail", mail.sort)
    runtime.spawn("agents:unattended", mail.hand_over)
    runtime.spawn("agents:schedules", mail.publish_schedules)
    runtime.spawn("agents:waking", waking.ring)
