"""Task lists: ours, and those written for disBatch and swarm."""
