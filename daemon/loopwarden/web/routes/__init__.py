"""The route modules. Each has a ``routes`` table."""

ROUTES = (
    "health",
    "webhooks",
    "events",
    "loops",
    "feeds",
    "daemon",
    "metrics",
    "files",
    "agents",
    "schedules",
    "sinks",
    "reports",
    "driver",
    "dashboard",
)
RELAY_ROUTES = ("health", "webhooks", "metrics")
