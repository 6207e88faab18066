"""The rules for pull requests and branches on a forge."""
