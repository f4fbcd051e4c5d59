from dashboard import past  # noqa: F401 (a fixture)
from sites import here  # noqa: F401 (a fixture)
