"""Durable state behind one small protocol, on SQLite or Redis."""
