"""GitHub and GitHub Enterprise Server."""

from loopwarden.forges.github.api import GitHubApi
from loopwarden.forges.github.webhook import HEADERS, scrub, translate, verify
from loopwarden.forges.provider import Provider

PROVIDER = Provider(HEADERS, verify, scrub, translate, GitHubApi, names_owners=True)
