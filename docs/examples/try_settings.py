"""Tries other settings with ``Replay``, which makes the daemon's decisions in memory and writes nothing."""

from loopwarden.engine.replay import Replay
from loopwarden.model.events import Edit
from loopwarden.model.parsing import parse_event
from loopwarden.model.status import describe
from loopwarden.settings import load_settings

replay = Replay(load_settings({"rules": {"warn_edits": 2, "stop_edits": 3}}))
events = [Edit(loop="shop", path="cart.py"), Edit(loop="shop", path="cart.py")]
events.append(parse_event(b'{"type": "edit", "loop": "shop", "path": "cart.py"}'))
(decision,) = replay.play(events)
print([outcome.verdict.value for outcome in decision.outcomes])
print(describe(decision.loops["shop"]).edits)

# It prints:
# ['ok', 'warn', 'stop']
# {'cart.py': 3}
