"""The pool operator's public server: holds private payloads."""
