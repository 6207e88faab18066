"""Reads a test log with no daemon. One failure has one fingerprint, whatever the noise around it."""

from loopwarden.evidence.triage import triage

log = "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed, 3 passed in {}s\n"
first, second = triage(log.format(0.02)), triage(log.format(1.75))
print(first.result, first.tool, [failure.id for failure in first.failures])
print(first.fingerprint == second.fingerprint)

# It prints:
# fail pytest ['test_cart.py::test_total']
# True
