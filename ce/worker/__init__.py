"""A worker process: it launches, watches and ends one payload at a time, and the template that forks it."""
