"""Tracks pull requests and branches on a forge."""
