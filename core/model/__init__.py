"""The values that every part shares: job specs, resources, states, and what the store keeps of them."""
