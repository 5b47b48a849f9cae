"""Runs the real programs under seeded faults, on loopback, and checks the outcome from the chain."""
