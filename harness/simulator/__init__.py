"""The shipped matcher and agent on a fake clock, network and pool, with faults drawn from a seed."""
