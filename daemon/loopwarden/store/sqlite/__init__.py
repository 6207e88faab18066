"""The embedded store: one file, and no set-up."""
