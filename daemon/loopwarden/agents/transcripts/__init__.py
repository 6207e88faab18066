"""The clients' own records of their sessions: followed while a session runs, and read whole for an audit."""

from loopwarden.agents.transcripts.following import Transcript

__all__ = ["Transcript"]
