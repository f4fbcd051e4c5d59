"""Placeholders such as `{name}` in commands and scripts."""
