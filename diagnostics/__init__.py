"""The checks of `doctor`, and profiles."""
