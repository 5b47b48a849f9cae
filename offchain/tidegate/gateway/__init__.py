"""The pool operator's public server: the OpenAI-compatible fast lane, and the store of private payloads."""
