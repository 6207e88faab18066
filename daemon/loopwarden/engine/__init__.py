"""Loads the state that events need, has the rules judge them, and commits the result."""
