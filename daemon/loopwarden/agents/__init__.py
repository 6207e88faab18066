"""Guards coding agents through their clients' hooks.

A client runs ``shim``, which sends the payload to the daemon. There ``clients`` translates it, and ``hooks``
turns it into events and a reply. ``install`` registers the shim, and ``audit`` replays ``transcripts``.
"""
