"""Decides what an event means for its loop, with no I/O. Each rule of the manual has one file here."""
