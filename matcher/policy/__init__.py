"""Where a failure is judged: who is to blame, whether the job is retried, and what ends a gang."""
