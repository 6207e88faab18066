"""One module an agent client: translate its hooks, reply, install."""
