"""ioID-verified devices: the agent that runs on one, and the keeper's check of it."""
