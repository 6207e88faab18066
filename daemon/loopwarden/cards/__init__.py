"""Loop Cards: loops that are written down, approved by a person, and fired by the daemon."""
