"""Being a process: identity, title, signals, and starting our own modules."""
