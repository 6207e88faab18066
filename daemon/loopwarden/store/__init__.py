"""Stores documents, histories, timers and streams in SQLite or Redis, behind one interface."""
