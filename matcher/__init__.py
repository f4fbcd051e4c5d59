"""The queue. `machine.py` takes every event, and `server/` is the process around it."""
