"""Turns events into records and counters. It reaches no verdict, and does no I/O."""
