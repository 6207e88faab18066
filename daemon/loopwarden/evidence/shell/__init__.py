"""What a shell command does, read from its text. Nothing here is ever run."""
