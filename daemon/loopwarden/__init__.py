"""loopwarden notices when a coding agent loops, and stops it with evidence."""

from loopwarden import _moved

_moved.install()
