from commands import pilotage  # noqa: F401 (a fixture)
