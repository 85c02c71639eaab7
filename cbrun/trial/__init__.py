"""One attempt: container, watchdog, network, secrets, denylist."""
