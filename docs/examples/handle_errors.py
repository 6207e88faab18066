"""Catches an error. A malformed event raises none: its outcome is ``rejected``."""

from loopwarden.client import Client
from loopwarden.errors import BadInput

client = Client()
try:
    client.loop("no-such-loop")
except BadInput as error:
    print(error.exit_code, error)
(outcome,) = client.emit([{"type": "edit", "loop": "shop"}])
print(outcome["status"], outcome["reason"])

# It prints:
# 65 no loop is named 'no-such-loop'; `loopwarden status` lists them
# rejected `path` is missing
