"""What the matcher knows: jobs, their dependencies, the queue and the pilots."""
