"""The pool operator's program: checks each lease's health, attests it, and keeps the pool moving."""
