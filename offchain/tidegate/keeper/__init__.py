"""The node operator's program: runs a node for each of its leases, and serves work on them."""
