"""The route modules, each with a ``routes`` table. A relay imports only the ones that it serves."""

ROUTES = ("health", "webhooks", "events", "loops", "daemon", "files", "agents", "dashboard")
RELAY_ROUTES = ("health", "webhooks")
