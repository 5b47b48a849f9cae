"""Replays a trace against the compiled scaling policy and its rivals. Needs the `backtest` extra."""
