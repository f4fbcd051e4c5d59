"""A payload's output, from its pipes to its files."""
