"""The pool's side of its workers: making them, talking to them, and accounting for their jobs."""
