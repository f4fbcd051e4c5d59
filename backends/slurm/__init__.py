"""All knowledge of Slurm: the allocation, its steps, its variables and its commands."""
