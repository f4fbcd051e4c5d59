"""What every other part shares: job specs, resources, states, messages, the wire and settings."""
