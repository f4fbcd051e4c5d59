"""Reading bash without running it, and quoting values for it."""
