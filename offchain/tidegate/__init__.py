"""Autoscaling for decentralized AI inference, decided on an EVM chain."""
