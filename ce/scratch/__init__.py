"""A job's scratch space, and its removal."""
