"""Declares a loop, reports each change and each check, and ends when the verdict says so."""

from loopwarden.client import Client

client = Client()
client.emit([{"type": "open", "loop": "job", "goal": "The tests pass", "check": "pytest", "max": 5}])
for rate in range(5):
    change = {"type": "edit", "path": "cart.py", "old": f"rate = {rate}", "new": f"rate = {rate + 1}"}
    output = "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed in 0.02s"
    check = {"type": "check", "name": "tests", "result": "fail", "output": output}
    outcome = client.emit([{"loop": "job", **change}, {"loop": "job", **check}])[-1]
    if outcome["verdict"] in ("stop", "escalate", "done"):
        break
status = client.check("job")
print(status["verdict"], status["iterations"], status["failing"])

# It prints:
# stop 2 ['test_cart.py::test_total']
