"""Gitea, and Forgejo, which keeps its headers and its API."""
