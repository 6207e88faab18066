"""Pull requests on GitHub, GitLab and Gitea: webhooks and polls become events, and jobs call the API."""
