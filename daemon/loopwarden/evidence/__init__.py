"""Reads facts from text: the output of a check, a shell command, a diff or a message. It does no I/O."""
