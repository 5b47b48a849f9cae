"""What a pool is doing, for a terminal, a web page and Prometheus. All three show one `Snapshot`."""
