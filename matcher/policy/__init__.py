"""How failures are judged: retries, blame, sizes, and the end of a gang."""
