"""Getting allocations from a scheduler while work waits, and giving them back when it does not."""
