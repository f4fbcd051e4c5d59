"""The queue: matching, leases and the service loop."""
