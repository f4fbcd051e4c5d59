"""A worker, which launches, watches and ends one payload at a time, and the fork server that makes it."""
