"""A worker process: it starts, watches and ends one payload at a time."""
