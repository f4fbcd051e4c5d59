from programs import programs  # noqa: F401 (a fixture)
