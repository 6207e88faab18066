"""Runs the daemon as a process: its start and stop, its listeners and its state folder."""
