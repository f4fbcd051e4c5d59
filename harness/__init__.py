"""The scenarios of `pilotage repro`, which run real processes, and the simulator, which runs none."""
