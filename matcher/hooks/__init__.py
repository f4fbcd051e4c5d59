"""`--on-end`: noticing that a batch has ended, and running its line."""
