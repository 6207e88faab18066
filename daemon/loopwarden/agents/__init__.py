"""Guards coding agents through their clients' hooks: payloads become events, and outcomes become replies."""
