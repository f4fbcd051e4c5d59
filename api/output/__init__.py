"""Reading jobs' output."""
