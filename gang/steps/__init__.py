"""`srun` inside a batch job: its tasks run within the job's share of each node."""
