"""One module a provider: verify a delivery, translate it, call the API."""
