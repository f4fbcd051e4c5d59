"""A job's processes: starting, finding, measuring and killing them."""
