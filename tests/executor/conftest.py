from commands import pilotage  # noqa: F401 (a fixture)
from programs import programs  # noqa: F401 (a fixture)
