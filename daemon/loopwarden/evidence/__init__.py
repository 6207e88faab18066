"""Text in, facts out: what a check, a command or a diff says. No I/O."""
