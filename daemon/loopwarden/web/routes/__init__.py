"""The route modules. Each has a ``routes`` table."""

ROUTES = ("health", "webhooks", "events", "loops", "daemon", "files", "agents", "dashboard")
RELAY_ROUTES = ("health", "webhooks")
