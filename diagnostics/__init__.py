"""`doctor`, its trial run, and profiles."""
