"""Wires the daemon together and supervises it."""
