"""Tables of many jobs: sorted, or with their results."""
