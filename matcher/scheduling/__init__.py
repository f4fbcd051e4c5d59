"""Which job goes to which pilot: whether it fits, matching, and reservations."""
