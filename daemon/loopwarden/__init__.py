"""loopwarden notices when a coding agent loops, and stops it with evidence."""
