"""GitLab, hosted or self-managed."""

from loopwarden.forges.gitlab.api import GitLabApi
from loopwarden.forges.gitlab.webhook import HEADERS, scrub, translate, verify
from loopwarden.forges.provider import Provider

PROVIDER = Provider(HEADERS, verify, scrub, translate, GitLabApi)
