"""Stuck-job scenarios on real processes, and the simulator."""
