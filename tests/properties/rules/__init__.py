"""What can happen to a pool, grouped by who does it."""
