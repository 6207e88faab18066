"""One package a provider: verify its deliveries, translate them, and call its API."""
