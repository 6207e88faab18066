"""The daemon's part that serves agents."""

from loopwarden.agents.guard import Guard
from loopwarden.agents.mail import Mail
from loopwarden.agents.sessions import Sessions
from loopwarden.agents.waking import Waking
from loopwarden.engine.runtime import Runtime


def start(runtime: Runtime) -> None:
    sessions, mail = Sessions(runtime), Mail(runtime)
    waking = Waking(runtime, sessions, mail)
    for part in (sessions, waking, Guard(runtime, sessions, mail)):
        runtime.provide(part)
    runtime.spawn("agents:sessions", sessions.keep_saved)
    runtime.spawn("agents:mail", mail.sort)
    runtime.spawn("agents:unattended", mail.hand_over)
    runtime.spawn("agents:schedules", mail.publish_schedules)
    runtime.spawn("agents:waking", waking.ring)
