"""Gitea, and Forgejo, which keeps its headers and its API."""

from loopwarden.forges.gitea.api import GiteaApi
from loopwarden.forges.gitea.webhook import HEADERS, scrub, translate, verify
from loopwarden.forges.provider import Provider

PROVIDER = Provider(HEADERS, verify, scrub, translate, GiteaApi, names_owners=True)
