"""Puts the hooks into a client's settings, and takes them out again."""
