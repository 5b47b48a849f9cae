"""Hypothesis drives the packaged bytecode, and a plain model judges all that it does."""
