"""The state folder: who owns it, its database, the jobs' output, and what pilots leave in it."""
