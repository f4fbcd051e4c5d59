"""`--on-end`: running the line of a batch that has ended."""
