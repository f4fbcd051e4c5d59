"""The side of an `Executor` that is in the user's program."""
