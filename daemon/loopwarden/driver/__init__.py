"""Runs a bounded loop for ``loopwarden run``: start an agent, take a snapshot, check it, and repeat."""
