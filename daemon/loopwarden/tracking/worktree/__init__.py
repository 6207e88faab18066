"""Tracks the work in a folder: an observed or a declared loop."""
