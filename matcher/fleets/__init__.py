"""Getting allocations from Slurm while work waits, and giving them back when it does not."""
