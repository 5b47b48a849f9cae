"""The whole system on one machine, on a throwaway chain."""
