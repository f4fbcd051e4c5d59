"""How a client reaches the matcher, or the store when there is none."""
