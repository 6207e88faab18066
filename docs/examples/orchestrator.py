"""Runs an agent, and ends it when loopwarden says to stop.

    python orchestrator.py LOOP COMMAND...

Set AGENT_URL and AGENT_TOKEN to use a daemon over TCP. The agent gets the loop's name in LOOPWARDEN_LOOP,
where its hooks or its own `Agent` find it. The exit code is the agent's own, or 2 if it was stopped.
"""

import os
import subprocess
import sys
import threading

from loopwarden.agent import Agent

loop, *command = sys.argv[1:]
warden = Agent(loop, "orchestrator", url=os.getenv("AGENT_URL"), token=os.getenv("AGENT_TOKEN"))
worker = subprocess.Popen(command, env=os.environ | {"LOOPWARDEN_LOOP": loop})
stopping = threading.Lock()


def stop_on_notice() -> None:
    for notice in warden.follow(f"{loop.replace('/', '_')}.cursor"):
        print(notice["kind"], notice["summary"], flush=True)
        # A notice from before this run may be about a stop that has since been lifted.
        if notice["kind"] in ("stop", "escalate") and warden.status().halts:
            stopping.acquire()
            worker.terminate()
            worker.wait()
            warden.ack(notice)
            return


follower = threading.Thread(target=stop_on_notice, daemon=True)
follower.start()
worker.wait()
if stopping.locked():
    follower.join()
sys.exit(2 if stopping.locked() else worker.returncode)
