"""Load, decide, commit; and the queues and timers around that."""
