"""The side of an `Executor` that runs on a pilot."""
