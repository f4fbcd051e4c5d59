from commands import pilotage  # noqa: F401 (a fixture)
from programs import programs  # noqa: F401 (a fixture)
from project import project, service  # noqa: F401 (fixtures)
from sites import here  # noqa: F401 (a fixture)
