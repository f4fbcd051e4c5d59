from sites import here  # noqa: F401 (a fixture)
