"""Settings and fixtures of every suite."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")
os.environ["PILOTAGE_CONFIG_HOST"] = "127.0.0.1"
