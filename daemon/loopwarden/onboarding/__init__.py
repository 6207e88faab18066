"""Setting a repository up, and proving that a set-up works."""
